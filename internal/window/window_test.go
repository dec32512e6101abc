package window

import (
	"slices"
	"testing"
)

func FuzzParsePlaces(f *testing.F) {
	f.Add(AppendPlace(AppendPlace(nil, Place{Log: 1024, Offset: 1 << 40}), Place{}))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, data []byte) {
		places, err := ParsePlaces(data)
		if err != nil {
			return
		}
		var encoded []byte
		for _, p := range places {
			if encoded = AppendPlace(encoded, p); p.Log < 0 || p.Offset+1 <= 0 {
				t.Fatalf("%v is no place", p)
			}
		}
		if again, err := ParsePlaces(encoded); err != nil || !slices.Equal(again, places) {
			t.Fatalf("%v come back as %v, %v", places, again, err)
		}
	})
}
