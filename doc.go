// Package millrace gives a Go program topics, queues and transactions across
// both, stored in one directory, with no server.
//
// # Two models
//
// A [Topic] is a log, as in Kafka. Reading takes nothing out of it, so any number
// of readers can replay it. It is split into partitions, and order holds within
// each. A [ConsumerGroup] remembers how far it has read, and shares the
// partitions among its members. Use a topic for events.
//
// A [Queue] hands each message to one consumer, as in RabbitMQ, and keeps it
// until that consumer acks it. A message that fails comes back after a backoff,
// and in the end moves to a dead-letter queue. Use a queue for work.
//
// An [Exchange] copies each message to the queues, topics and exchanges whose
// bindings match it. All three are a [Destination], and take the same [Message].
//
// [Broker.Update] acks, commits, publishes and writes to a [Table], all or nothing.
//
// # A broker
//
// [Open] returns a [Broker], which holds its directory until [Broker.Close].
// Declare what the program needs each time it starts: a Declare call creates the
// thing, or replaces its configuration. Options.InMemory gives the same behaviour
// with no files, and with fake time inside [testing/synctest].
//
// # What holds everywhere
//
//   - By default a publish has reached the disk when it returns. See [Durability].
//   - Once a publish returns, reads, TryReceive and Stats see it.
//   - Nothing is dropped unless the caller configured the drop, and each drop is counted.
//   - An error other than [ErrOutcomeUnknown] means that the call stored nothing, but for
//     Redrive and PurgeIf, which say how far they came.
//   - Methods are safe for concurrent use, except those of a [Member] and a [Tx].
//   - The caller may reuse what it passed as soon as a call returns. What a call
//     returns is the caller's to keep or change.
//   - A zero field means the default stated.
package millrace
