package store

import (
	"math"
	"runtime"
	"time"

	"github.com/cockroachdb/pebble"
	"github.com/cockroachdb/pebble/bloom"
	"github.com/cockroachdb/pebble/objstorage/objstorageprovider"
)

// Each Write adds a sublevel to level 0, and each sublevel slows reads. Pebble
// would stop writes at a threshold until a compaction ends, which can take
// seconds, or for ever if compactions fail. Write slows down by degrees instead.
const (
	easySublevels    = 16
	delayPerSublevel = 20 * time.Millisecond
)

const maxManifestBytes = 64 << 10

const filterPolicy = bloom.FilterPolicy(10)

func (d *disk) pebbleOptions(opts Options) *pebble.Options {
	events := &events{guard: d.guard, closing: d.closing, log: opts.Logger}
	options := &pebble.Options{
		FS:                 d.guard,
		Logger:             events,
		FormatMajorVersion: pebble.FormatVirtualSSTables,
		DisableWAL:         true,

		DisableAutomaticCompactions: opts.brief,

		EventListener: &pebble.EventListener{
			CompactionBegin: func(pebble.CompactionInfo) { d.misreads.compactionBegan() },
			CompactionEnd: func(info pebble.CompactionInfo) {
				d.misreads.compactionEnded(info.Err == nil)
				events.jobEnded(info.Err)
			},
			TableCreated: func(info pebble.TableCreateInfo) {
				if info.Reason == "compacting" {
					d.awaitDeletions()
				}
			},
			ManifestCreated: func(info pebble.ManifestCreateInfo) { d.manifest.Store(&info.Path) },
			FlushEnd:        func(info pebble.FlushInfo) { events.jobEnded(info.Err) },
			BackgroundError: events.backgroundError,
		},

		// A memtable holds one batch at most, and a large batch is flushed as it
		// is, without one. Neither threshold is ever reached.
		MemTableSize:                uint64(min(max(opts.MemoryBytes/16, 16<<10), 256<<10)),
		MemTableStopWritesThreshold: math.MaxInt32 / 2,
		L0StopWritesThreshold:       math.MaxInt32,

		// Most batches span the key space, so a compaction of level 0 rewrites
		// the whole level below it. Keep that level small.
		L0CompactionThreshold:    8,
		LBaseMaxBytes:            8 << 20,
		MaxConcurrentCompactions: d.compactionSlots,

		MaxManifestFileSize: maxManifestBytes, // Pebble also keeps the one before
		MaxOpenFiles:        100,
		Levels:              make([]pebble.LevelOptions, 7),
	}
	for i := range options.Levels {
		options.Levels[i].TargetFileSize = 4 << 20
		// Pebble's Get does not consult the filters of the last level.
		if i < len(options.Levels)-1 {
			options.Levels[i].FilterPolicy = filterPolicy
		}
	}
	// Pebble's read-ahead needs a descriptor. But with it a compaction opens each table a second time,
	// which tells its reads from others.
	options.Local.ReadaheadConfigFn = func() pebble.ReadaheadConfig {
		return pebble.ReadaheadConfig{Informed: objstorageprovider.FadviseSequential}
	}
	options.Experimental.TableCacheShards = 1        // each shard is a goroutine
	options.Experimental.ReadSamplingMultiplier = -1 // reads start no compactions
	return options
}

// compactionSlots is how many compactions Pebble may run now. It restarts a
// failed one at once, so after a failure there are none, nor while an image pins files on a
// full disk. But a Compact already under way needs one to come to an end.
func (d *disk) compactionSlots() int {
	switch {
	case !d.guard.stopping() && !d.guard.pinsScarceRoom():
		return min(max(runtime.GOMAXPROCS(0)/2, 1), 2) // leave the application a processor
	case d.compacting.Load() > 0:
		return 1
	default:
		return -1 // not zero: a compaction being planned divides by this
	}
}

// throttle gives compactions time to catch up with writes.
func (d *disk) throttle() {
	if excess := d.db.Metrics().Levels[0].Sublevels - easySublevels; excess > 0 {
		select {
		case <-time.After(time.Duration(excess) * delayPerSublevel):
		case <-d.closing:
		}
	}
}

// awaitDeletions gives the tables that a compaction has replaced a moment to go, so
// that the next one does not need room for three copies. A reader or an image may keep them longer.
func (d *disk) awaitDeletions() {
	db := d.started.Load()
	for i := 0; db != nil && i < 250 && !d.guard.stopping(); i++ {
		if tables := db.Metrics().Table; tables.ObsoleteCount+tables.ZombieCount == 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
