package kiln_test

import (
	"testing"

	"github.com/kiln/kiln"
)

func BenchmarkRecordOp(b *testing.B) {
	x := vector(1, 2, 3, 4)
	b.ReportAllocs()
	for b.Loop() {
		x.Add(x)
	}
}

func BenchmarkTinyOp(b *testing.B) {
	x := vector(1)
	b.ReportAllocs()
	for b.Loop() {
		x.Add(x).Item()
	}
}

func BenchmarkTinyCompiledStep(b *testing.B) {
	d, err := kiln.OpenDevice("cpu")
	if err != nil {
		b.Fatal(err)
	}
	s, train, x, y := sgdStep(d, 8)
	b.ReportAllocs()
	for b.Loop() {
		train(s, x, y)
	}
}

func BenchmarkNewShape(b *testing.B) {
	size := 100
	for b.Loop() {
		size++
		kiln.Arange(kiln.F32, size).Mul(0.01).Sigmoid().Sum().Item()
	}
}
