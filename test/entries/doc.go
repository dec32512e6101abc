// Package entries tests what the journal holds: every change, and nothing for a look.
package entries
