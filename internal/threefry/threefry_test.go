package threefry_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/internal/threefry"
	"github.com/kiln/kiln/kernel"
)

func TestBlockMatchesJAX(t *testing.T) {
	vectors := golden.Read(t, "testdata/blocks.safetensors")
	want, n := kiln.Values[int32](vectors["result"]), vectors["result"].Dim(0)
	input := func(name string) kerneltest.Arg {
		return kerneltest.In(kernel.I32, kiln.Values[int32](vectors[name]), n, 2)
	}
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		got := make([]int32, len(want))
		golden.Must(t, kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
			k.Each([]int{n}, func(at kernel.Index) {
				pair := func(b *kernel.Buffer) [2]kernel.Value {
					return [2]kernel.Value{b.Load(at[0], k.Int(0)), b.Load(at[0], k.Int(1))}
				}
				a, b := threefry.Block(pair(args[0]), pair(args[1]))
				args[2].Store(a, at[0], k.Int(0))
				args[2].Store(b, at[0], k.Int(1))
			})
		}, input("key"), input("counter"), kerneltest.Out(kernel.I32, got, n, 2)))
		if !slices.Equal(got, want) {
			t.Errorf("got %x, want %x", got, want)
		}
	})
}
