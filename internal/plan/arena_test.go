package plan

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestLiveArraysLieApartAndLow(t *testing.T) {
	const alignment = 64
	r := rand.New(rand.NewPCG(1, 2))
	for _, piece := range []int{math.MaxInt, 1 << 14} {
		for _, count := range []int{1, 2, 7, 64, 150} {
			steps, arrays := make([]*step, count), make([]*storage, 3*count)
			for i := range steps {
				steps[i] = new(step)
			}
			for i := range arrays {
				arrays[i] = &storage{bytes: 1 + r.IntN(5000)}
				first := r.IntN(count)
				for _, st := range []*step{steps[first], steps[min(first+r.IntN(12), count-1)]} {
					st.args = append(st.args, arrays[i])
				}
			}
			size, mostLive := layOut(steps, alignment, piece), 0
			for i, a := range arrays {
				if a.slot%alignment != 0 || a.slot+a.bytes > size || a.slot/piece != (a.slot+a.bytes-1)/piece {
					t.Fatalf("%+v is misplaced in %d bytes", *a, size)
				}
				live := 0
				for j, b := range arrays {
					if b.first > a.first || b.last < a.first {
						continue
					}
					if live += b.bytes + alignment; i != j && a.slot < b.slot+b.bytes && b.slot < a.slot+a.bytes {
						t.Fatalf("%+v overlaps %+v", *a, *b)
					}
				}
				mostLive = max(mostLive, live)
			}
			if size > mostLive*3/2 {
				t.Errorf("%d bytes hold at most %d at once", size, mostLive)
			}
		}
	}
}
