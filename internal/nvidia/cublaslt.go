package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/ir"
)

const (
	// workspaceBytes is what NVIDIA recommends for its largest cards.
	workspaceBytes = 32 << 20
	// MaxBatch is the most matrices that a Product may have, as grids are limited.
	MaxBatch = 1 << 15
)

// Constants of cuBLASLt's API.
const (
	compute32, compute64             = 68, 70
	layoutBatch, layoutBatchStride   = 5, 6
	transposeA                       = 3 // and B next
	epilogue, biasPointer, addBias   = 7, 8, 4
	preferWorkspace, preferReduction = 1, 3
	preferAlignmentA                 = 5 // and B, C and D next
	reduceInComputeType              = 2
)

var dataTypes = map[dtype.DType]uintptr{dtype.F32: 0, dtype.F64: 1, dtype.F16: 2, dtype.BF16: 14}

// BLAS is cuBLASLt on one device. Calls need the device's context, one at a time.
type BLAS struct {
	lt struct {
		Create, Matmul, MatmulAlgoGetHeuristic                                        blasFunc
		MatmulDescCreate, MatmulDescSetAttribute, MatmulDescDestroy                   blasFunc
		MatrixLayoutCreate, MatrixLayoutSetAttribute, MatrixLayoutDestroy             blasFunc
		MatmulPreferenceCreate, MatmulPreferenceSetAttribute, MatmulPreferenceDestroy blasFunc
	}
	handle, workspace uintptr
}

type blasFunc uintptr

//go:uintptrescapes
func (f blasFunc) call(args ...uintptr) error {
	if status, _, _ := purego.SyscallN(uintptr(f), args...); int32(status) != 0 {
		return fmt.Errorf("cuBLASLt failed with status %d", int32(status))
	}
	return nil
}

func set[T uint32 | int64](setAttribute blasFunc, object, attribute uintptr, value T) error {
	return setAttribute.call(object, attribute, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
}

// LoadBLAS loads cuBLASLt, of at most the given major version.
func LoadBLAS(major int) (*BLAS, error) {
	library, err := openToolkit(major, "libcublasLt.so.%d", "cublasLt64_%d.dll")
	if err != nil {
		return nil, err
	}
	b := new(BLAS)
	return b, library.Bind("cublasLt", &b.lt)
}

// start puts off the time and memory that the library takes until it is needed.
func (b *BLAS) start() (err error) {
	if b.workspace == 0 {
		err = Driver.MemAlloc.Create(&b.workspace, workspaceBytes)
	}
	if b.handle == 0 && err == nil {
		err = b.lt.Create.call(uintptr(unsafe.Pointer(&b.handle)))
	}
	return err
}

// Product is a matrix product with its algorithm chosen.
type Product struct {
	blas        *BLAS
	swapped     bool // it is computed as Cᵀ = Bᵀ·Aᵀ
	description uintptr
	layouts     [3]uintptr
	one, zero   uint64
	choice      struct { // cublasLtMatmulHeuristicResult_t
		algorithm [8]uint64
		_         [4]uint64
	}
}

// operand is a matrix of a product as the library sees it.
type operand struct {
	ir.Matrix
	rows, columns int
}

func (o operand) byColumns() bool { return o.RowStride == 1 && o.ColumnStride >= o.rows }

func (o operand) transposed() operand {
	o.rows, o.columns, o.RowStride, o.ColumnStride = o.columns, o.rows, o.ColumnStride, o.RowStride
	return o
}

// Prepare chooses an algorithm by the library's heuristic, never by timing, so
// the same product always gives the same bits. Each matrix's Offset is taken to
// count from a multiple of 256 bytes. The result must be destroyed.
func (b *BLAS) Prepare(spec ir.Product) (*Product, error) {
	if err := b.start(); err != nil {
		return nil, err
	}
	operands := [3]operand{{spec.A, spec.M, spec.K}, {spec.B, spec.K, spec.N}, {spec.C, spec.M, spec.N}}
	p := &Product{blas: b, swapped: !operands[2].byColumns()}
	if p.swapped {
		operands = [3]operand{operands[1].transposed(), operands[0].transposed(), operands[2].transposed()}
	}
	err := p.describe(spec, operands)
	if err == nil {
		err = p.choose(spec, operands)
	}
	if err != nil {
		p.Destroy()
		return nil, fmt.Errorf("a product of %d×%d and %d×%d %v matrices: %w", spec.M, spec.K, spec.K, spec.N, spec.DType, err)
	}
	return p, nil
}

func (p *Product) describe(spec ir.Product, operands [3]operand) error {
	lt, compute := &p.blas.lt, uintptr(compute32)
	if p.one = uint64(math.Float32bits(1)); spec.DType == dtype.F64 {
		compute, p.one = compute64, math.Float64bits(1)
	}
	if err := lt.MatmulDescCreate.call(uintptr(unsafe.Pointer(&p.description)), compute, dataTypes[spec.DType.Computed()]); err != nil {
		return err
	}
	if spec.Bias != nil { // the heuristic takes the bias's alignment from its pointer
		if err := cmp.Or(set(lt.MatmulDescSetAttribute, p.description, epilogue, uint32(addBias)), p.setBias(p.blas.workspace)); err != nil {
			return err
		}
	}
	for i, o := range operands {
		if !o.byColumns() {
			o = o.transposed()
			if err := set(lt.MatmulDescSetAttribute, p.description, transposeA+uintptr(i), uint32(1)); err != nil {
				return err
			}
		}
		err := lt.MatrixLayoutCreate.call(uintptr(unsafe.Pointer(&p.layouts[i])), dataTypes[spec.DType], uintptr(o.rows), uintptr(o.columns), uintptr(o.ColumnStride))
		if err == nil && spec.Batch > 1 {
			err = cmp.Or(
				set(lt.MatrixLayoutSetAttribute, p.layouts[i], layoutBatch, uint32(spec.Batch)),
				set(lt.MatrixLayoutSetAttribute, p.layouts[i], layoutBatchStride, int64(o.BatchStride)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Product) setBias(address uintptr) error {
	return set(p.blas.lt.MatmulDescSetAttribute, p.description, biasPointer, int64(address))
}

func (p *Product) choose(spec ir.Product, operands [3]operand) error {
	lt := &p.blas.lt
	var preference uintptr
	if err := lt.MatmulPreferenceCreate.call(uintptr(unsafe.Pointer(&preference))); err != nil {
		return err
	}
	defer func() { _ = lt.MatmulPreferenceDestroy.call(preference) }()
	// The other reductions round partial sums to the result's type.
	err := cmp.Or(
		set(lt.MatmulPreferenceSetAttribute, preference, preferWorkspace, int64(workspaceBytes)),
		set(lt.MatmulPreferenceSetAttribute, preference, preferReduction, uint32(reduceInComputeType)))
	for i, o := range append(operands[:], operands[2]) {
		starts := o.Offset*spec.DType.Size() | 256
		if spec.Batch > 1 {
			starts |= o.BatchStride * spec.DType.Size()
		}
		err = cmp.Or(err, set(lt.MatmulPreferenceSetAttribute, preference, preferAlignmentA+uintptr(i), uint32(starts&-starts)))
	}
	var found int32
	err = cmp.Or(err, lt.MatmulAlgoGetHeuristic.call(p.blas.handle, p.description, p.layouts[0], p.layouts[1], p.layouts[2], p.layouts[2],
		preference, 1, uintptr(unsafe.Pointer(&p.choice)), uintptr(unsafe.Pointer(&found))))
	if err == nil && found == 0 {
		return errors.New("cuBLASLt has no algorithm for it")
	}
	return err
}

// Enqueue adds the product to a stream, given each matrix's first element,
// and the bias's or zero.
func (p *Product) Enqueue(stream, a, b, c, bias uintptr) error {
	if bias != 0 {
		if err := p.setBias(bias); err != nil {
			return err
		}
	}
	if p.swapped {
		a, b = b, a
	}
	return p.blas.lt.Matmul.call(p.blas.handle, p.description, uintptr(unsafe.Pointer(&p.one)), a, p.layouts[0], b, p.layouts[1],
		uintptr(unsafe.Pointer(&p.zero)), c, p.layouts[2], c, p.layouts[2],
		uintptr(unsafe.Pointer(&p.choice.algorithm)), p.blas.workspace, workspaceBytes, stream)
}

// Destroy frees the product's descriptions, which fails only if they are absent.
func (p *Product) Destroy() {
	_ = p.blas.lt.MatmulDescDestroy.call(p.description)
	for _, layout := range p.layouts {
		_ = p.blas.lt.MatrixLayoutDestroy.call(layout)
	}
}
