// Shapes is Kiln's side of bench/shapes.py. It times work whose size n is new on every call, beside
// the same work at one size, and prints a line of JSON for each case.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"slices"
	"time"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/device/cuda"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/ssm"
)

const (
	least, most = 200, 400 // of n
	width       = 256
	vocabulary  = 256
)

// A workload is called with each n.
type workload func(n int) *kiln.Tensor

var cases = map[string]func(s *kiln.Scope) workload{
	"elementwise": func(s *kiln.Scope) workload {
		rows := sized(func(n int) *kiln.Tensor { return s.Normal(kiln.F32, n, width) })
		return func(n int) *kiln.Tensor { return rows[n].MulAdd(2, 1).Tanh().Sum(1) }
	},
	"softmax": func(s *kiln.Scope) workload {
		rows := sized(func(n int) *kiln.Tensor { return s.Normal(kiln.F32, width, n) })
		return func(n int) *kiln.Tensor { return rows[n].Softmax(1) }
	},
	"growing-slice": func(s *kiln.Scope) workload {
		x, query := ready(s.Normal(kiln.F32, most, width)), ready(s.Normal(kiln.F32, width, 1))
		return func(n int) *kiln.Tensor { return x.Slice(0, 0, n).MatMul(query).Max(0) }
	},
	"slice-offset": func(s *kiln.Scope) workload {
		x, w := ready(s.Normal(kiln.F32, most+32, width)), ready(s.Normal(kiln.F32, width, width))
		return func(n int) *kiln.Tensor { return x.Slice(0, n, n+32).MatMul(w).Tanh() }
	},
	"unrolled-loop": func(s *kiln.Scope) workload {
		rows := sized(func(n int) *kiln.Tensor { return s.Normal(kiln.F32, n, 8, 64) })
		w := ready(s.Normal(kiln.F32, 64, 64).Mul(0.1))
		return func(n int) *kiln.Tensor {
			h := rows[n].Index(0, 0)
			for t := 1; t < n; t++ {
				h = h.MatMul(w).Add(rows[n].Index(0, t)).Tanh()
			}
			return h
		}
	},
	"attention": func(s *kiln.Scope) workload {
		const rows, heads, headWidth, longer = 2, 8, 64, 5
		tokens := sized(func(n int) *kiln.Tensor { return s.Normal(precision, rows, heads, longer*n, headWidth) })
		attend := func(x *kiln.Tensor) *kiln.Tensor {
			return nn.ScaledDotProductAttention(s, x, x, x, nn.AttentionOptions{Causal: true})
		}
		return func(n int) *kiln.Tensor { return gradient(attend, tokens[n]) }
	},
	"convolution": func(s *kiln.Scope) workload {
		const channels, height = 32, 64
		images, w := sized(func(n int) *kiln.Tensor { return s.Normal(precision, 2, channels, height, n) }), ready(s.Normal(precision, channels, channels, 3, 3))
		convolve := func(x *kiln.Tensor) *kiln.Tensor { return nn.Convolve(x, w, nil, nn.ConvConfig{}) }
		return func(n int) *kiln.Tensor { return gradient(convolve, images[n]) }
	},
	"mamba2-forward":      func(s *kiln.Scope) workload { return forward(s, mamba2()) },
	"mamba2-train":        func(s *kiln.Scope) workload { return training(s, mamba2()) },
	"transformer-forward": func(s *kiln.Scope) workload { return forward(s, transformer()) },
	"transformer-train":   func(s *kiln.Scope) workload { return training(s, transformer()) },
}

// gradient is that of the sum of the squares of f, which needs its forward pass too.
func gradient(f func(*kiln.Tensor) *kiln.Tensor, x *kiln.Tensor) *kiln.Tensor {
	_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return f(in[0]).Square().Sum() }, x)
	return grads[0]
}

func mamba2() models.Config {
	mixer := ssm.DefaultMamba2Config(width)
	mixer.StateSize = 64
	return models.DefaultMambaConfig(mixer, 4, vocabulary)
}

func transformer() models.Config { return models.DefaultLlamaConfig(width, 4, 4, vocabulary) }

// forward is not compiled.
func forward(s *kiln.Scope, config models.Config) workload {
	model, tokens := models.New(s, config), sized(func(n int) *kiln.Tensor { return s.Integers(vocabulary, 1, n) })
	return func(n int) *kiln.Tensor {
		logits, _ := model.Forward(s, tokens[n], nil, nn.Layout{})
		return logits
	}
}

func training(s *kiln.Scope, config models.Config) workload {
	model, tokens := models.New(s, config), sized(func(n int) *kiln.Tensor { return s.Integers(vocabulary, 2, n+1) })
	step := kiln.Compile(trainingStep(model))
	return func(n int) *kiln.Tensor { return step(s, tokens[n]) }
}

func trainingStep(model *models.LanguageModel) func(s *kiln.Scope, tokens *kiln.Tensor) *kiln.Tensor {
	opt := optim.NewAdamW(nn.Params(model), optim.Options{})
	return func(s *kiln.Scope, tokens *kiln.Tensor) *kiln.Tensor {
		loss, _ := opt.Minimize(s, func(s *kiln.Scope) *kiln.Tensor { return model.Loss(s, tokens) })
		return loss
	}
}

func ready(t *kiln.Tensor) *kiln.Tensor {
	check(kiln.Eval(t))
	return t
}

// sized draws an input for each n.
func sized(draw func(n int) *kiln.Tensor) map[int]*kiln.Tensor {
	inputs := map[int]*kiln.Tensor{}
	for _, n := range sizes() {
		inputs[n] = ready(draw(n))
	}
	return inputs
}

var (
	calls     = flag.Int("calls", 20, "how many sizes to time, after as many to warm up")
	precision kiln.DType
)

// sizes returns distinct values of n in no order.
func sizes() (all []int) {
	for i := range min(2**calls, most-least) {
		all = append(all, least+i*77%(most-least))
	}
	return all
}

type result struct {
	Case    string  `json:"case"`
	NewMS   float64 `json:"new_ms"` // the median
	WorstMS float64 `json:"worst_ms"`
	FixedMS float64 `json:"fixed_ms"`
	Kernels float64 `json:"kernels"` // compiled for each new size
}

func measure(name string, s *kiln.Scope, device *kiln.Device) result {
	run := cases[name](s)
	timeMS := func(sizes []int) (median, worst float64) {
		var times []float64
		for _, n := range sizes {
			start := time.Now()
			ready(run(n))
			check(device.Wait())
			times = append(times, 1e3*time.Since(start).Seconds())
		}
		slices.Sort(times)
		return times[len(times)/2], times[len(times)-1]
	}
	all := sizes()
	warm, timed := all[:len(all)/2], all[len(all)/2:]
	timeMS(warm)
	before := kiln.ReadStats().Kernels
	r := result{Case: name}
	r.NewMS, r.WorstMS = timeMS(timed)
	r.Kernels = float64(kiln.ReadStats().Kernels-before) / float64(len(timed))
	slices.Sort(timed)
	r.FixedMS, _ = timeMS(slices.Repeat(timed[len(timed)/2:][:1], len(timed)))
	return r
}

func main() {
	name, dtype := flag.String("device", "cpu", "where to run"), flag.String("dtype", "f32", "what the models compute in")
	flag.Parse()
	device, err := kiln.OpenDevice(*name)
	check(err)
	precision, err = kiln.ParseDType(*dtype)
	check(err)
	for _, name := range flag.Args() {
		s, out := kiln.NewScope(0).On(device).WithPrecision(precision), json.NewEncoder(os.Stdout)
		switch {
		case cases[name] != nil:
			check(out.Encode(measure(name, s, device)))
		case name == "memory-plain" || name == "memory-compiled":
			check(out.Encode(measureGrowth(name, s)))
		default:
			log.Fatalf("unknown case %q", name)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
