package ssm

import "github.com/kiln/kiln/kernel"

// laneSums sums each of a series of vectors over groups of its lanes, for about one shuffle each.
// The lanes of a group then hold the sums of as many consecutive vectors.
type laneSums struct {
	k               *kernel.Builder
	together, apart int // how many lanes make a group, and their distance: powers of two
	count           int
	vectors         []kernel.Value
}

func sumsOverAllLanes(k *kernel.Builder) laneSums {
	return laneSums{k: k, together: k.Lanes(), apart: 1}
}

func (s *laneSums) add(v kernel.Value) {
	s.count++
	for n := 1; n < s.together && s.count%(2*n) == 0; n *= 2 {
		last, distance := len(s.vectors)-1, n*s.apart
		earlier, isUpper := s.vectors[last], s.k.Lane().Cast(kernel.I32).And(distance).NotEqual(0)
		s.vectors, v = s.vectors[:last], isUpper.Select(v, earlier).Add(isUpper.Select(earlier, v).Exchange(distance))
	}
	s.vectors = append(s.vectors, v)
}

// finished returns the sums. Their count must be a multiple of a group, or a power of two.
func (s *laneSums) finished() []kernel.Value {
	for n := s.count; n < s.together; n *= 2 {
		s.vectors[0] = s.vectors[0].Add(s.vectors[0].Exchange(n * s.apart))
	}
	return s.vectors
}
