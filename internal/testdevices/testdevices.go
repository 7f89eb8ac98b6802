// Package testdevices chooses the devices that tests run on.
package testdevices

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/device"
)

// variable names the environment variable that lists the devices to test, such
// as "cuda,webgpu,cpu:simt". One that is listed and missing is an error.
const variable = "KILN_TEST_DEVICES"

// Selected returns the devices that variable lists. Without it, they are the
// CPU's, and each GPU that is hardware and whose driver the test has imported.
var Selected = sync.OnceValues(func() (devices []device.Device, err error) {
	listed := os.Getenv(variable)
	if listed == "" {
		return present(), nil
	}
	for name := range strings.SplitSeq(listed, ",") {
		d, err := Open(name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", variable, err)
		}
		devices = append(devices, d)
	}
	return devices, nil
})

func present() (devices []device.Device) {
	for _, isa := range cpu.ISAs() {
		if d, err := cpu.Open(isa); err == nil {
			devices = append(devices, d)
		}
	}
	for _, kind := range []string{"cuda", "webgpu"} {
		if d, err := Open(kind); err == nil && !Emulated(d) {
			devices = append(devices, d)
		}
	}
	return devices
}

// Open returns a device by the name that kiln.OpenDevice knows it by.
func Open(name string) (device.Device, error) {
	kind, detail, hasDetail := strings.Cut(name, ":")
	if kind == "cpu" {
		return cpu.Open(detail)
	}
	index, err := strconv.Atoi(detail)
	open := device.Lookup(kind)
	if open == nil || hasDetail && err != nil {
		return nil, fmt.Errorf("this test knows no device %q", name)
	}
	return open(index)
}

// Emulated reports whether d is a CPU that stands in for a GPU.
func Emulated(d device.Device) bool {
	if gpu, ok := d.(device.Accelerator); ok {
		return gpu.Software()
	}
	return d.Target().GPU
}

// TestName returns the name of a device's subtest.
func TestName(d device.Device) string { return strings.TrimPrefix(d.Name(), "cpu:") }
