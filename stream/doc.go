// Package stream runs jobs that read topics, keep state and publish results,
// exactly once.
//
// Describe a [Job] by starting streams with [From], deriving others from them, and
// ending each in a destination or a table. Then call [Job.Run]. Steps that keep the
// type of a stream's values are methods, and those that change it are functions:
//
//	[Stream.Filter], [Stream.KeyBy], [Map], [FlatMap], [Merge], [Events]   one value at a time
//	[Count], [Aggregate], [Lookup]                                         by key, in a [Table]
//	[CountIn], [SumIn], [AggregateIn], [SessionsIn]                        by key and [Window] or [Session]
//	[Join], [LeftJoin], [Stream.Distinct]                                  values [Within] a span of time
//	[Stream.To], [Stream.Route], [Stream.ToTable]                          the ends
//
// Windows, sessions, joins and Distinct are the timed steps. They keep state until event
// time has passed it.
//
// # Exactly once
//
// A job works in batches. The offsets of a batch, its changes to state and all that
// it publishes are one transaction. If that fails or the process dies, the batch is
// done again, so the functions given to steps may be called more than once for a
// record. They must have no other effect, must not change their arguments (but for an
// aggregate), and must not call [millrace.Broker.Update].
//
// State is in tables, and memory has a bound however many keys there are. One
// goroutine runs all the steps, so a change of key needs no topic in between.
//
// # Event time
//
// Each value has a key and a time, which start as those of its record. A job takes next
// the earliest record at the head of any of its partitions.
//
// Each partition has a clock, the latest time among the records read from it. No record
// moves that past the moment when it was appended. A record is late if it is further behind
// its own partition's clock than a step's grace allows, so the same records are late
// whether they are read at once or a year later.
//
// The job's watermark is the slowest clock among the partitions that feed its timed steps.
// Windows close, and joins forget, by that. A partition with nothing to read for
// [Config.Idle] is left out until it has more, and what it then brings for a closed window
// is late. When all are idle the fastest clock counts, so the newest windows stay open until
// another record comes. To close them anyway, see [Config.WallClock] and [Job.Seal].
//
// # What a job cannot use
//
// A record that is undecodable, late or otherwise unusable is set aside in the queue
// "<job>.dead", in the transaction of its batch, with headers that say why: see
// [HeaderReason]. Any other failure, a panic included, stops the job just before the
// record that caused it, with an error that names the record. A full destination makes
// the job wait.
package stream
