package kernel

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
)

// VendorProduct stores the product of a [batch..., M, K] and b [batch..., K, N]
// in c [batch..., M, N] by the device's own routine, and reports whether it has
// one for them. Operands that the routine cannot address pass through Temps.
func (k *Builder) VendorProduct(a, b, c *Buffer) bool { return k.vendorProduct(a, b, nil, c) }

// VendorProductAdd is VendorProduct for single matrices of 16-bit floats, which
// adds a bias [N] to each row before it rounds.
func (k *Builder) VendorProductAdd(a, b, bias, c *Buffer) bool {
	if len(c.shape) != 2 || !slices.Equal(bias.shape, c.shape[1:]) {
		panic(k.misuse("a bias %v cannot be added to a product %v", bias.shape, c.shape))
	}
	return bias.dtype == c.dtype && c.dtype != c.dtype.Computed() && slices.Min(c.shape) > 1 && k.vendorProduct(a, b, bias, c)
}

func (k *Builder) vendorProduct(a, b, bias, c *Buffer) bool {
	k.betweenLaunches("VendorProduct")
	rank := len(c.shape)
	if rank < 2 || len(a.shape) != rank || len(b.shape) != rank ||
		!slices.Equal(a.shape[:rank-1], c.shape[:rank-1]) ||
		!slices.Equal(b.shape, slices.Concat(c.shape[:rank-2], []int{a.Dim(-1), c.Dim(-1)})) {
		panic(k.misuse("the product of %v and %v cannot have the shape %v", a.shape, b.shape, c.shape))
	}
	p := &ir.Product{DType: c.dtype, Batch: ints.Product(c.shape[:rank-2]), M: c.Dim(-2), N: c.Dim(-1), K: a.Dim(-1)}
	sizes := []int{p.Batch, p.M, p.N, p.K}
	if !k.target.VendorProduct || !c.dtype.IsFloat() || a.dtype != c.dtype || b.dtype != c.dtype ||
		slices.Min(sizes) == 0 || slices.Max(sizes) > math.MaxInt32 {
		return false
	}
	p.A, p.B = k.vendorInput(a), k.vendorInput(b)
	if bias != nil {
		p.Bias = k.vendorRow(bias)
	}
	var direct bool
	var staged *Buffer
	if p.C, direct = c.vendorMatrix(); !direct || p.Batch > 1 && p.C.BatchStride < p.M*p.N || bias != nil && p.C.ColumnStride != 1 {
		staged, p.C = k.stage(c, false)
	}
	k.program.Phases = append(k.program.Phases, ir.Phase{Product: p})
	if staged != nil {
		k.copy(c, staged)
	}
	return true
}

func (k *Builder) vendorInput(b *Buffer) ir.Matrix {
	m, direct := b.vendorMatrix()
	if direct {
		return m
	}
	byColumns := b.Dim(-1) > 1 && b.Dim(-2) > 1 && !b.Contiguous(-1) && b.Contiguous(-2)
	staged, m := k.stage(b, byColumns)
	if byColumns {
		b = b.transposed()
	}
	k.copy(staged, b)
	return m
}

// vendorRow copies a vector unless it is dense, and as aligned as an argument.
func (k *Builder) vendorRow(b *Buffer) *ir.Matrix {
	row := b.Reshape(1, b.Dim(0))
	m, direct := row.vendorMatrix()
	if !direct || m.ColumnStride != 1 || m.Offset*b.dtype.Size()%k.target.Alignment() != 0 {
		var staged *Buffer
		staged, m = k.stage(row, false)
		k.copy(staged, row)
	}
	return &m
}

// stage returns a Temp for a buffer's matrices, or for their transposes, and
// where the matrices themselves lie in it.
func (k *Builder) stage(b *Buffer, byColumns bool) (*Buffer, ir.Matrix) {
	m := ir.Matrix{BatchStride: b.Dim(-2) * b.Dim(-1), RowStride: b.Dim(-1), ColumnStride: 1}
	if byColumns {
		m.RowStride, m.ColumnStride, b = 1, b.Dim(-2), b.transposed()
	}
	temp := k.Temp(b.dtype, b.shape...)
	m.Arg = temp.memory.Arg
	return temp, m
}

func (b *Buffer) transposed() *Buffer {
	return b.k.Source(b.op, b.dtype, swapLastTwo(b.shape), func(at Index) Value { return b.Load(swapLastTwo(at)...) })
}

func swapLastTwo[T any](s []T) []T {
	s = slices.Clone(s)
	s[len(s)-2], s[len(s)-1] = s[len(s)-1], s[len(s)-2]
	return s
}

// vendorMatrix returns where a buffer's matrices lie, if they are evenly spaced
// and each is a run of rows or of columns that do not overlap.
func (b *Buffer) vendorMatrix() (m ir.Matrix, ok bool) {
	s, ok := b.strided()
	if !ok {
		return m, false
	}
	rank, rows, columns := len(b.shape), b.Dim(-2), b.Dim(-1)
	m = ir.Matrix{Arg: s.memory.Arg, Offset: s.offset, RowStride: s.strides[rank-2], ColumnStride: s.strides[rank-1]}
	switch {
	case (m.ColumnStride == 1 || columns == 1) && (m.RowStride >= columns || rows == 1):
		m.RowStride, m.ColumnStride = max(m.RowStride, columns), 1
	case (m.RowStride == 1 || rows == 1) && m.ColumnStride >= rows:
		m.RowStride = 1
	default:
		return m, false
	}
	inner := 1 // how many matrices one step along the axis passes
	for axis := rank - 3; axis >= 0; axis-- {
		if inner == 1 {
			m.BatchStride = s.strides[axis]
		} else if b.shape[axis] > 1 && s.strides[axis] != inner*m.BatchStride {
			return m, false
		}
		inner *= b.shape[axis]
	}
	return m, m.BatchStride >= 0 && max(m.RowStride, m.ColumnStride) <= math.MaxInt32
}

// HasVendorProduct reports whether VendorProduct takes float matrices of one type.
func (k *Builder) HasVendorProduct() bool { return k.target.VendorProduct }
