package nn

import (
	"slices"

	"github.com/kiln/kiln"
)

// A Pool is a window that slides over the last len(Size) axes of a tensor, such as the height and
// width of images [N, C, H, W]. Each other list has a number for each of those axes, or one for all,
// or is empty for the default. It means what the arguments of PyTorch's pooling functions do.
type Pool struct {
	Size     []int
	Stride   []int // Size by default
	Padding  []int // on both sides, and at most half of Size; 0 by default
	Dilation []int // the distance between the elements of a window, for MaxPool; 1 by default

	CeilMode       bool // keep a last window that overhangs the end
	ExcludePadding bool // AvgPool does not count the padding: PyTorch's count_include_pad=False
}

// MaxPool returns the greatest element of each window, or NaN if it has one.
func MaxPool(x *kiln.Tensor, p Pool) *kiln.Tensor {
	y, _ := maxPool(x, p.windows("nn.MaxPool", x), false)
	return y
}

// MaxPoolWithIndices also returns where each result was found, as its row-major position within
// the pooled axes: the first of equal elements, or the last NaN. That element gets the gradient.
// The indices are I64.
func MaxPoolWithIndices(x *kiln.Tensor, p Pool) (y, indices *kiln.Tensor) {
	return maxPool(x, p.windows("nn.MaxPool", x), true)
}

// AvgPool returns the mean of each window. What overhangs the padding in CeilMode never counts.
func AvgPool(x *kiln.Tensor, p Pool) *kiln.Tensor {
	const op = "nn.AvgPool"
	if slices.ContainsFunc(p.Dilation, func(d int) bool { return d != 1 }) {
		panic(kiln.Errorf(op, "an average takes no dilation, but it is %v", p.Dilation))
	}
	return avgPool(x, p.windows(op, x), p.ExcludePadding)
}

// AdaptiveAvgPool averages the last len(size) axes of x down, or up, to the given extents. Along
// an axis of n elements, output i of m has those from floor(i*n/m) up to ceil((i+1)*n/m).
func AdaptiveAvgPool(x *kiln.Tensor, size ...int) *kiln.Tensor {
	return avgPool(x, adaptiveWindows("nn.AdaptiveAvgPool", x, size), false)
}

// AdaptiveMaxPool is [MaxPool] with the windows of [AdaptiveAvgPool].
func AdaptiveMaxPool(x *kiln.Tensor, size ...int) *kiln.Tensor {
	y, _ := maxPool(x, adaptiveWindows("nn.AdaptiveMaxPool", x, size), false)
	return y
}

// AdaptiveMaxPoolWithIndices is [MaxPoolWithIndices] with the windows of [AdaptiveAvgPool].
func AdaptiveMaxPoolWithIndices(x *kiln.Tensor, size ...int) (y, indices *kiln.Tensor) {
	return maxPool(x, adaptiveWindows("nn.AdaptiveMaxPool", x, size), true)
}

func avgPool(x *kiln.Tensor, w poolWindows, excludePadding bool) *kiln.Tensor {
	shape := w.resultShape(x)
	switch {
	case slices.Contains(shape, 0):
		return emptyPool(x, shape)
	case w.isGlobal():
		return w.volumes(x).Mean(1, 2, 3).Reshape(shape...)
	}
	return kiln.Apply(avgPoolOp{w, excludePadding}, w.volumes(x))[0].Reshape(shape...)
}

func maxPool(x *kiln.Tensor, w poolWindows, withIndices bool) (y, indices *kiln.Tensor) {
	shape := w.resultShape(x)
	if slices.Contains(shape, 0) {
		return emptyPool(x, shape), emptyPool(x, shape).Cast(kiln.I64)
	}
	out := kiln.Apply(maxPoolOp{w, withIndices}, w.volumes(x))
	if withIndices {
		indices = out[1].Reshape(shape...).Cast(kiln.I64)
	}
	return out[0].Reshape(shape...), indices
}

// emptyPool returns none of x, on its device and with a zero gradient.
func emptyPool(x *kiln.Tensor, shape []int) *kiln.Tensor { return x.Slice(-1, 0, 0).Reshape(shape...) }
