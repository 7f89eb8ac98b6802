package cuda_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/device"
)

const mib = 1 << 20

func TestTransfersOfAnySize(t *testing.T) {
	d := underlying(t, card(t))
	for _, size := range []int{0, 1, 64 << 10, 64<<10 + 1, 4 * mib, 4*mib + 1, 21*mib + 3} {
		sent, received := make([]byte, size), make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(sent)
		m, err := d.Alloc(size)
		must(t, err)
		lent := bytes.Clone(sent)
		must(t, d.Remote().Write(m, lent))
		clear(lent)
		must(t, d.Remote().Read(m, received))
		if !bytes.Equal(received, sent) {
			t.Errorf("%d bytes came back changed", size)
		}
	}
}

func TestRunningOutOfMemoryIsSurvived(t *testing.T) {
	d := card(t)
	dev := underlying(t, d)
	// The second round fits only once the first is collected and released.
	for _, size := range []int{1024 * mib, 768 * mib} {
		var held []*device.Memory
		m, err := dev.Alloc(size)
		for ; err == nil; m, err = dev.Alloc(size) {
			held = append(held, m)
		}
		if !errors.Is(err, alloc.ErrOutOfMemory) || len(held) == 0 {
			t.Fatalf("after %d blocks: %v", len(held), err)
		}
	}
	if err := kiln.Eval(kiln.Arange(kiln.I64, 1<<37).To(d).Add(1)); err == nil {
		t.Error("a tebibyte was allocated")
	}
	x := smallIntegers(1, kiln.F32, 300, 200)
	requireEqual(t, x.To(d).MatMul(x.T()).Add(7), x.MatMul(x.T()).Add(7))
}

func TestTensorsPast31Bits(t *testing.T) {
	const rows, columns = 1<<16 + 3, 1<<15 + 1
	d := card(t)
	x := kiln.Arange(kiln.I64, rows*columns).To(d).Mod(251).Cast(kiln.U8).Reshape(rows, columns)
	must(t, kiln.Eval(x))
	y := x.T().Add(1)
	must(t, kiln.Eval(y))
	for _, at := range [][2]int{{0, 0}, {rows / 2, 17}, {rows - 2, 5}, {rows - 1, columns - 1}} {
		if got, want := y.Index(0, at[1]).Index(0, at[0]).Item(), (at[0]*columns+at[1])%251+1; got != float64(want) {
			t.Errorf("element %v is %v, want %d", at, got, want)
		}
	}
	const rounds, rest = rows * columns / 251, rows * columns % 251
	if got, want := x.Cast(kiln.I64).Sum().Item(), rounds*(250*251/2)+rest*(rest-1)/2; got != float64(want) {
		t.Errorf("the sum is %v, want %d", got, want)
	}
}

func TestPlainStepsHoldFlatMemory(t *testing.T) {
	const steps, size = 10_000, 4 * mib // 39 GiB in all
	d := card(t)
	for _, goroutines := range []int{1, 16} {
		kiln.ResetPeak()
		start := kiln.ReadStats().LiveBytes
		var all sync.WaitGroup
		for range goroutines {
			all.Go(func() {
				x := kiln.Zeros(kiln.F32, size/4).To(d)
				for range steps / goroutines {
					x = x.Add(1)
					if err := kiln.Eval(x); err != nil {
						t.Error(err)
						return
					}
				}
				if least, most := x.Min().Item(), x.Max().Item(); least != most || most != float64(steps/goroutines) {
					t.Errorf("counted from %v to %v, want %d", least, most, steps/goroutines)
				}
			})
		}
		all.Wait()
		if peak := kiln.ReadStats().PeakBytes - start; peak > 512*mib {
			t.Errorf("%d goroutines held %d MiB", goroutines, peak/mib)
		}
	}
}
