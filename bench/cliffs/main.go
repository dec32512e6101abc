//go:build linux

// Cliffs measures hard cases against millrace's own plain case, and prints a table.
//
//	go run ./bench/cliffs [-rows backlog,stall/expiry] [-scale 0.1]
//
// A name such as "stall" selects all the rows that begin with "stall/".
// Each row runs in a process of its own, so that its peak memory is its own.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/kit"
)

var (
	chosen  = flag.String("rows", "", "the rows to run, separated by commas (default: all but soak)")
	scale   = flag.Float64("scale", 1, "multiplies the number of messages")
	parent  = flag.String("dir", os.TempDir(), "where to keep the data")
	soakFor = flag.Duration("soak", 20*time.Minute, "how long the soak row runs")
	profile = flag.String("cpuprofile", "", "write the last row's CPU profile to this file")
	child   = flag.String("child", "", "run this row in this process")
)

type row struct {
	name string
	run  func()
}

var rows = []row{
	{"backlog", backlog}, {"delayed", delayed}, {"ids", manyIDs}, {"keys", manyKeys}, {"timers", timers},
	{"queues", manyQueues}, {"partitions", manyPartitions}, {"bindings", manyBindings}, {"features", features},
	{"cold", cold}, {"held", held}, {"snappy", snappy}, {"tail", tail}, {"allocations", allocations},
	{"compaction", compaction},
	{"stall/none", stall(nothing)}, {"stall/expiry", stall(massExpiry)}, {"stall/timers", stall(dueTimers)},
	{"stall/source", stall(skippingSource)}, {"stall/scan", stall(scanAfterDeletes)}, {"stall/retries", stall(retryStorm)},
	{"stall/acks", stall(scatteredAcks)}, {"stall/redrive", stall(redrive)}, {"stall/compact", stall(compact)},
	{"stall/erase", stall(erase)}, {"stall/scrub", stall(scrub)}, {"stall/backup", stall(backup)},
	{"order/blocked", blockedKey}, {"order/hot", hotKey},
	{"tenants/busy", busyTenants}, {"tenants/quiet", quietTenants}, {"tenants/behind", behindATenant},
	{"tenfold/compaction", tenfoldCompaction}, {"tenfold/todo", tenfoldTodo}, {"tenfold/deletes", tenfoldDeletes},
	{"seek", oneRowScan}, {"real", realMessages}, {"dedup", dedup}, {"tracking", tracking}, {"groups", manyGroups}, {"backup", indexedBackup},
	{"history/append", conditionalAppends}, {"history/many", manyVersions}, {"history/last", lastRecord},
	{"soak", soak},
}

func (r row) String() string { return r.name }

func (r row) answersTo(name string) bool {
	return r.name == name || strings.HasPrefix(r.name, name+"/")
}

func main() {
	flag.Parse()
	if i := slices.IndexFunc(rows, func(r row) bool { return r.name == *child }); i >= 0 {
		runRow(rows[i])
		return
	}
	names := strings.FieldsFunc(*chosen, func(r rune) bool { return r == ',' })
	for _, name := range names {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.answersTo(name) }) {
			log.Fatalf("there is no row %q; the rows are %v", name, rows)
		}
	}
	fmt.Println("| Row | Case | Measured | Target | Met |\n|---|---|---|---|---|")
	for _, r := range rows {
		if slices.ContainsFunc(names, r.answersTo) || len(names) == 0 && r.name != "soak" {
			cmd := exec.Command(kit.Must(os.Executable()), append(os.Args[1:], "-child", r.name)...)
			cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
			kit.Check(cmd.Run())
		}
	}
}

func runRow(r row) {
	*parent = kit.Must(os.MkdirTemp(*parent, "millrace-cliffs"))
	defer func() { kit.Check(os.RemoveAll(*parent)) }()
	if *profile != "" {
		kit.Check(pprof.StartCPUProfile(kit.Must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	r.run()
}

func report(what, measured, target string, met bool) {
	fmt.Printf("| %s | %s | %s | %s | %s |\n", *child, what, measured, target, map[bool]string{true: "yes", false: "**no**"}[met])
}

// compare reports a rate that must be at least a share of the plain one.
func compare(what string, got, plain rate, share float64) {
	report(what, fmt.Sprintf("%v, %.0f%% of %v", got, 100*got/plain, plain), fmt.Sprintf("%.0f%%", 100*share), got >= plain*rate(share))
}

func reportMemory(what string) {
	peak := status("VmHWM")
	report(what+": peak resident memory", mebibytes(peak), "128 MiB", peak < 128<<20)
}

// expect ends the row unless its work has given the right result.
func expect[T comparable](what string, got, want T) {
	if got != want {
		panic(fmt.Sprintf("%s: got %v, want %v", what, got, want))
	}
}

func scaled(n int) int { return max(int(float64(n)**scale), 1000) }
