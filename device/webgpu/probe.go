package webgpu

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/kernel"
)

// probeArithmetic finds out which operations the driver does not round as
// IEEE 754 does. WebGPU leaves it free, and has no way to ask.
func (g *gpu) probeArithmetic() error {
	const samples = 256
	var table struct{ A, B, Lost, Lost64, Quotient, Root [samples]float32 }
	random := rand.New(rand.NewPCG(1, 1))
	for i := range samples {
		table.A[i], table.B[i] = 1+3*random.Float32(), 1+3*random.Float32()
	}
	columns := ir.Arg{DType: kernel.F32, Shape: []int{6, samples}}
	program := kernel.Build("probe", g.Target(), []ir.Arg{columns}, func(k *kernel.Builder, args []*kernel.Buffer) {
		k.Each([]int{samples}, func(at kernel.Index) {
			lost := func(a, b kernel.Value) kernel.Value { return a.MulAdd(b, a.Mul(b).Neg()) }
			a, b := args[0].Load(k.Int(0), at[0]), args[0].Load(k.Int(1), at[0])
			wide := a
			if g.machine.F64 {
				wide = a.Cast(kernel.F64).Mul(math.Pi)
			}
			for i, result := range []kernel.Value{lost(a, b), lost(wide, wide), a.Div(b), a.Sqrt()} {
				args[0].Store(result, k.Int(2+i), at[0])
			}
		})
	})
	if err := g.runOn(program, &table); err != nil {
		return err
	}
	m, none := &g.machine, [samples]float32{}
	m.UnfusedF32, m.UnfusedF64 = table.Lost == none, table.Lost64 == none
	for i, a := range table.A {
		m.RoughDiv = m.RoughDiv || table.Quotient[i] != a/table.B[i]
		m.RoughSqrt = m.RoughSqrt || table.Root[i] != float32(math.Sqrt(float64(a)))
	}
	return nil
}

// runOn runs a program whose only argument is what data points to.
func (g *gpu) runOn(program *ir.Program, data any) error {
	raw, err := binary.Append(nil, binary.LittleEndian, data)
	if err != nil {
		return err
	}
	routine, err := g.Link([]device.Step{{Name: "probe", Phases: program.Phases, Args: []device.Ref{{Size: len(raw)}}}})
	if err != nil {
		return err
	}
	m, err := g.Alloc(len(raw))
	if err != nil {
		return err
	}
	defer g.Free(m)
	if err := errors.Join(g.Write(m, raw), routine.Run([]*device.Memory{m}, nil, nil), g.Read(m, raw)); err != nil {
		return err
	}
	_, err = binary.Decode(raw, binary.LittleEndian, data)
	return err
}
