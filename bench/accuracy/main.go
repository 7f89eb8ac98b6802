// Accuracy is Kiln's side of bench/gpu_accuracy.py. Given a case and a file of weights with an input "u"
// and an output's gradient "dy", it replaces the file by the output "y" and all gradients, computed in bf16.
package main

import (
	"log"
	"os"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/device/cuda"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/ssm"
	"github.com/kiln/kiln/tensorio"
)

func main() {
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(name, path string) error {
	device, err := kiln.OpenDevice("auto")
	if err != nil {
		return err
	}
	file, err := tensorio.ReadSafetensors(path)
	if err != nil {
		return err
	}
	s := kiln.NewScope(0).On(device).WithPrecision(kiln.BF16).WithTraining(true)
	dy := file.Tensors["dy"]
	delete(file.Tensors, "dy")

	params, forward := scan(file.Tensors)
	if name != "ssd" {
		params, forward = block(s, name, file.Tensors)
	}
	if err := nn.To(params.Vars(), device); err != nil {
		return err
	}
	results := map[string]*kiln.Tensor{}
	_, grads := s.Grad(params.Vars(), func(s *kiln.Scope) *kiln.Tensor {
		results["y"] = forward(s)
		return results["y"].Cast(kiln.F32).Mul(dy.Cast(kiln.F32)).Sum()
	})
	for i, p := range params {
		results[p.Name] = grads[i]
	}
	return tensorio.WriteSafetensors(path, tensorio.Safetensors{Tensors: results})
}

func scan(tensors map[string]*kiln.Tensor) (nn.ParamList, func(*kiln.Scope) *kiln.Tensor) {
	vars := map[string]*kiln.Var{}
	for name, t := range tensors {
		vars[name] = kiln.NewVar(t)
	}
	return nn.Params(vars), func(s *kiln.Scope) *kiln.Tensor {
		get := func(name string) *kiln.Tensor { return s.Get(vars[name]) }
		y, _ := ssm.SSD(ssm.SSDInputs{X: get("u"), Dt: get("dt"), LogDecay: get("dt").Mul(get("A")), B: get("B"), C: get("C"), D: get("D")})
		return y
	}
}

func block(s *kiln.Scope, name string, tensors map[string]*kiln.Tensor) (nn.ParamList, func(*kiln.Scope) *kiln.Tensor) {
	u, width := kiln.NewVar(tensors["u"]), tensors["u"].Dim(-1)
	var mixer nn.Mixer
	switch name {
	case "mamba1":
		mixer = ssm.NewMamba1(s, ssm.DefaultMamba1Config(width))
	case "mamba2":
		mixer = ssm.NewMamba2(s, ssm.DefaultMamba2Config(width))
	default:
		config := ssm.DefaultMamba3Config(width)
		config.AActivation = ssm.Softplus // as in mamba_ssm 2.3.2
		mixer = ssm.NewMamba3(s, config)
	}
	params := nn.Params(mixer)
	for _, p := range params {
		s.Set(p.Var, tensors[p.Name])
	}
	return append(params, nn.Param{Name: "u", Var: u}), func(s *kiln.Scope) *kiln.Tensor {
		y, _ := mixer.Forward(s, s.Get(u), nil, nn.Layout{})
		return y
	}
}
