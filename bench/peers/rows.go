package main

// A row is a workload, with the peers that can do it and the ratios to reach.
type row struct {
	name, title string
	synced      bool
	shape       shape
	size        int // of its bodies, where that is part of the workload; the goal is then the small one
	run         workload
	goals       []goal    // one for each figure that run returns
	timed       bool      // figures are seconds, so less is better; otherwise messages a second
	peers       []*system // the one expected to be fastest comes first
	limits      []limit
}

// A goal is how many times better than the fastest peer a figure is to be.
type goal struct {
	label        string
	small, large float64 // for bodies of 100 B and 1 KiB
}

func times(small, large float64) []goal { return []goal{{"", small, large}} }

// Pebble is a peer only when Synced: without Sync a commit stays in the
// process's memory, and kill -9 loses it.
var rows = []row{
	{
		name: "append", title: "Append one at a time, `Written`",
		run: appending(1, 1), goals: times(8, 4),
		peers:  []*system{walSystem, jetStreamSystem, boltSystem},
		limits: []limit{bareWrite(1), diskBandwidth},
	},
	{
		name: "batch", title: "Append in batches of 100, `Written`",
		run: appending(1, 100), goals: times(3, 2.5),
		peers:  []*system{walSystem, jetStreamSystem, boltSystem},
		limits: []limit{bareWrite(100), diskBandwidth},
	},
	{
		name: "sync1", title: "Append, `Synced`, 1 goroutine", synced: true,
		run: appending(1, 1), goals: times(1.2, 1.2),
		peers:  []*system{walSystem, pebbleSystem, jetStreamSystem, boltSystem},
		limits: []limit{bareFlush(1).requiring(0.8)},
	},
	{
		name: "sync64", title: "Append, `Synced`, 64 goroutines", synced: true,
		run: appending(64, 1), goals: times(3, 2),
		peers:  []*system{pebbleSystem, boltSystem, walSystem, jetStreamSystem},
		limits: []limit{bareFlush(64), diskBandwidth},
	},
	{
		name: "replay", title: "Replay from the page cache, borrowing bodies",
		run: replaying(plainPass), goals: times(4, 2),
		peers:  []*system{walSystem, pebbleSystem},
		limits: []limit{boltCursor},
	},
	{
		name: "cold", title: "First replay after a restart, from the disk",
		run: replayingCold, goals: times(1, 1),
		peers: []*system{walSystem, pebbleSystem},
	},
	{
		name: "group", title: "Replay through a consumer group, with commits",
		run: replaying(groupPass), goals: times(15, 6),
		peers: []*system{jetStreamSystem},
	},
	{
		name: "queue", title: "Queue, 4 producers and 4 consumers, `Written`",
		run: queueing(4, 1, 4), goals: times(25, 10),
		peers:  []*system{jetStreamSystem, goqiteSystem},
		limits: []limit{goChannel, diskBandwidth},
	},
	{
		name: "queue-real", title: "Queue with a key, an ID and three headers, `Written`", shape: filled, size: 300,
		run: queueing(4, 1, 4), goals: times(15, 15),
		peers:  []*system{jetStreamSystem},
		limits: []limit{diskBandwidth},
	},
	{
		name: "queue-sync4", title: "Queue, 4 waiting producers, `Synced`", synced: true,
		run: queueing(4, 1, 4), goals: times(6, 6),
		peers:  []*system{jetStreamSystem, goqiteSystem},
		limits: []limit{bareFlush(4)},
	},
	{
		name: "queue-sync64", title: "Queue, 64 waiting producers, `Synced`", synced: true,
		run: queueing(64, 1, 4), goals: times(70, 30),
		peers:  []*system{jetStreamSystem, goqiteSystem},
		limits: []limit{bareFlush(64), diskBandwidth},
	},
	{
		name: "jobs", title: "Jobs with `TrackIDs`, 100 tenants, 64 waiting producers, `Synced`", synced: true, shape: job,
		run: queueing(64, 1, 4), goals: times(10, 10),
		peers:  []*system{asynqSystem, riverSystem},
		limits: []limit{bareFlush(64)},
	},
	{
		name: "fanout", title: "Deliveries of a fan-out to 8 queues, `Written`",
		run: queueing(4, 8, 1), goals: times(20, 10),
		peers:  []*system{jetStreamSystem},
		limits: []limit{goChannel},
	},
	{
		name: "update", title: "Ack, publish and put, `Synced`, 64 goroutines", synced: true,
		run: updating(64), goals: times(50, 50),
		peers:  []*system{goqiteSystem},
		limits: []limit{bareFlush(64)},
	},
	{
		name: "latency", title: "Publish to handler, `Written`", timed: true,
		run: latency, goals: []goal{{", p50", 10, 10}, {", p99", 4, 4}},
		peers: []*system{jetStreamSystem},
	},
	{
		name: "latency-sync", title: "Publish to handler, `Synced`", synced: true, timed: true,
		run: latency, goals: []goal{{", p50", 2, 2}, {", p99", 2, 2}},
		peers:  []*system{jetStreamSystem},
		limits: []limit{bareFlush(1)},
	},
	{
		name: "reopen", title: "Open after kill -9, backlog of {backlog}", timed: true,
		run: reopening, goals: times(4, 4),
		peers: []*system{jetStreamSystem},
	},
}
