package main

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/ssm"
)

var shapes = flag.Int("shapes", 2000, "how many shapes the memory cases train on")

// growth has the memory in use after each quarter of the shapes.
type growth struct {
	Case       string  `json:"case"`
	ResidentMB []int64 `json:"resident_mb"` // of the process, which counts machine code and the vendor's libraries
	TensorMB   []int64 `json:"tensor_mb"`   // on any device
}

// measureGrowth trains a small model on batches that all differ in shape.
func measureGrowth(name string, s *kiln.Scope) growth {
	const batches, shortest, small = 20, 17, 32
	mixer := ssm.DefaultMamba2Config(small)
	mixer.StateSize = 16
	step := trainingStep(models.New(s, models.DefaultMambaConfig(mixer, 1, small)))
	if name == "memory-compiled" {
		step = kiln.Compile(step)
	}
	g := growth{Case: name}
	for quarter := range 4 {
		for i := quarter * *shapes / 4; i < (quarter+1)**shapes/4; i++ {
			step(s, s.Integers(small, 2+i%batches, shortest+i/batches)).Item()
		}
		kiln.FreeHostMemory()
		debug.FreeOSMemory()
		g.ResidentMB, g.TensorMB = append(g.ResidentMB, residentBytes()>>20), append(g.TensorMB, kiln.ReadStats().LiveBytes>>20)
	}
	return g
}

func residentBytes() int64 {
	text, err := os.ReadFile("/proc/self/statm")
	check(err)
	var mapped, resident int64
	_, err = fmt.Sscan(string(text), &mapped, &resident)
	check(err)
	return resident * int64(os.Getpagesize())
}
