package device

import (
	"sync"
	"sync/atomic"
)

// Accelerator is a device that a driver opens.
type Accelerator interface {
	Device
	// Description names the hardware, for people.
	Description() string
	// Software reports whether a CPU is standing in for the hardware.
	Software() bool
}

// Driver opens its devices by number, and returns the same one each time. Its
// errors say what is missing and what to install.
type Driver func(index int) (Accelerator, error)

var drivers sync.Map

// Register makes a kind of device available. A driver's package calls it when
// it is imported.
func Register(kind string, open Driver) { drivers.Store(kind, open) }

// Lookup returns a kind's driver, or nil if its package was not imported.
func Lookup(kind string) Driver {
	open, _ := drivers.Load(kind)
	driver, _ := open.(Driver)
	return driver
}

// Counts of the work of all devices.
var (
	Launches atomic.Int64 // kernels and vendor routines run
	Kernels  atomic.Int64 // kernels compiled, or loaded from a cache on disk
)
