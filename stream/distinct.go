package stream

// Distinct passes a value at once, unless it has passed one with the same ID whose time is
// within the span, either way. A repeat does not extend the span, and the ID is forgotten
// when the watermark is Grace past it. IDs are compared across all keys, and a value with
// an empty one always passes.
//
// A record that is further out of order than Grace is dropped if it is a known repeat,
// and is otherwise set aside as late.
func (s *Stream[T]) Distinct(w Within, id func(T) string) *Stream[T] {
	store, results := w.addStep(s.lineage, stepSpec{function: "Distinct", shape: "distinct values"}, 1)
	k, out := &distinct{store}, &Stream[T]{lineage: results, codec: s.codec}
	k.operator = k
	s.then("Distinct", id != nil, func(at label, v T) error {
		if first, err := k.admit(id(v), at.time.UnixNano()); !first {
			return err
		}
		return out.emit(at, v)
	})
	return out
}

// distinct is the operator of Distinct. It stores the IDs that have passed, with no values.
type distinct struct{ nearby }

// admit reports whether the current value is to pass.
func (k *distinct) admit(id string, t int64) (bool, error) {
	if id == "" {
		return true, nil
	}
	// For a late value, look only at what is sure not to have expired, so that a replay agrees.
	repeat, err := k.store.Has(leftSide, id, max(t, k.complete())-k.span, t+k.span)
	if repeat || err != nil || k.setAsideIfLate(t) {
		return false, err
	}
	err = k.store.Add(leftSide, id, t, nil)
	return err == nil, err
}

func (k *distinct) fire() error {
	k.Due = forever
	return nil
}
