package job

import (
	"bytes"
	"encoding/binary"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/wire"
)

// Report returns a copy of what was last reported under an ID, and when that job finished, or zero.
func (j *Jobs) Report(id string) (report []byte, finished int64, err error) {
	value, found, err := j.Core().Keys().Get(j.key(keys.Report, id))
	if found {
		report, finished, err = parseReport(value)
	}
	return bytes.Clone(report), finished, core.Classify(err)
}

func parseReport(value []byte) (report []byte, finished int64, err error) {
	r := wire.Reader{Data: value}
	report, finished = r.Bytes(), r.Int()
	return report, finished, r.Err()
}

// SetReport stores a copy of the report of a pending job.
func (j *Jobs) SetReport(id string, r Row, report []byte) {
	if j.putReport(id, report, 0); !r.Reported {
		r.Reported = true
		j.set(id, r, Updated)
	}
}

func (j *Jobs) putReport(id string, report []byte, finished int64) {
	value := make([]byte, 0, len(report)+2*binary.MaxVarintLen64)
	j.Core().Put(j.key(keys.Report, id), binary.AppendVarint(wire.AppendBytes(value, report), finished))
}
