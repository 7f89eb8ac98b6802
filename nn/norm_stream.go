package nn

import "github.com/kiln/kiln"

// A stream is a residual stream, whose last sum is left for the next norm to do as it loads.
type stream struct {
	x      *kiln.Tensor
	branch *kiln.Tensor // of the dtype of x, and yet to be added; or nil
}

func (st stream) sum() *kiln.Tensor {
	if st.branch == nil {
		return st.x
	}
	return st.x.Add(st.branch)
}

// through returns what a layer, which may be nil, makes of the sum, and the sum.
func (st stream) through(s *kiln.Scope, l Layer) (y, sum *kiln.Tensor) {
	norm, _ := l.(*RMSNorm)
	if norm.suitsInverting(s) && st.x.DType() == kiln.F32 && (st.branch == nil || st.branch.Size() == st.x.Size()) {
		return norm.inverted(s, st.x, st.branch)
	}
	sum = st.sum()
	return through(s, l, sum), sum
}
