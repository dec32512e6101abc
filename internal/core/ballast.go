package core

// A busy broker whose consumers keep up holds almost nothing. If the rest of the program is small too,
// Go's collector then runs every few milliseconds, and gives pages back only to fault them in again,
// which costs a third of the rate. So while the tails leave their share of the memory unused, the broker
// holds some of it as ballast. It never writes there, and lets go once it is at rest or has a backlog.
const maxBallast = 8 << 20

// reviewBallast is called as a checkpoint begins, and may let go of the lock.
func (c *Core) reviewBallast() {
	held, at := c.disk.TailBytes+c.keyBytes()+c.budget.filterBytes, c.checkpointAt()
	switch {
	case held >= at*3/4:
		c.ballast = nil
	case held < at/2 && c.ballast == nil && c.pending() >= at:
		var ballast []byte
		_ = c.Unlocked(func() { ballast = make([]byte, min(at*2/3, at-held, maxBallast)) }) // the checkpoint meets the same failure
		c.ballast = ballast
	}
}
