package ssm

import "github.com/kiln/kiln/kernel"

// laneSums sums each of a series of vectors across its lanes, for about one shuffle each.
type laneSums struct {
	k       *kernel.Builder
	count   int
	vectors []kernel.Value
}

func (s *laneSums) add(v kernel.Value) {
	s.count++
	for distance := 1; distance < s.k.Lanes() && s.count%(2*distance) == 0; distance *= 2 {
		last := len(s.vectors) - 1
		earlier, isUpper := s.vectors[last], s.k.Lane().Cast(kernel.I32).And(distance).NotEqual(0)
		s.vectors, v = s.vectors[:last], isUpper.Select(v, earlier).Add(isUpper.Select(earlier, v).Exchange(distance))
	}
	s.vectors = append(s.vectors, v)
}

// finished returns vectors whose lanes hold the sums in order. Their count must be a power of two.
func (s *laneSums) finished() []kernel.Value {
	for distance := s.count; distance < s.k.Lanes(); distance *= 2 {
		s.vectors[0] = s.vectors[0].Add(s.vectors[0].Exchange(distance))
	}
	return s.vectors
}
