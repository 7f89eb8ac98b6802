package wgpu

import (
	"errors"
	"os"
	"strings"
	"testing"
)

const doubler = `
@group(0) @binding(0) var<uniform> x: u32;
@group(0) @binding(1) var<storage, read_write> y: u32;
@compute @workgroup_size(1) fn main() { y = 2 * x; }`

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

// Left to the library, each of these would end the process.
func TestMistakesAreErrors(t *testing.T) {
	adapters, err := Adapters()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	d := must(must(adapters, err)[0].Open())
	p, x, y := must(d.Compile(doubler, 2)), Range{must(d.NewBuffer(4)), 0, 4}, Range{must(d.NewBuffer(4)), 0, 4}
	second := func(_ any, err error) error { return err }
	for mention, err := range map[string]error{
		"wgpuDeviceCreateShaderModule":    second(d.Compile("not a shader", 1)),
		"wgpuDeviceCreateComputePipeline": second(d.Compile(doubler, 1)),
		"wgpuDeviceCreateBuffer":          second(d.NewBuffer(1 << 60)),
		"wgpuDeviceCreateBindGroup":       d.Submit([]Dispatch{{p, []Range{x, {y.Buffer, 0, 8}}, 1}}),
		"conflicting usages":              d.Submit([]Dispatch{{p, []Range{x, x}, 1}}),
		"wgpuQueueWriteBuffer":            d.Write(x.Buffer, 0, make([]byte, 8)),
		"overrun":                         d.Read(x.Buffer, 0, make([]byte, 8)),
	} {
		if err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got the error %v, want one that mentions %q", err, mention)
		}
	}
	got := make([]byte, 1)
	err = errors.Join(d.Write(x.Buffer, 0, []byte{21}), d.Submit([]Dispatch{{p, []Range{x, y}, 1}}), d.Read(y.Buffer, 0, got))
	if err != nil || got[0] != 42 {
		t.Errorf("afterwards twice 21 is %d, with the error %v", got[0], err)
	}
}
