package bench

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/ssm"
)

func scan(s setup) workload {
	return s.function(func(in []*kiln.Tensor) *kiln.Tensor {
		h, _ := ssm.Scan(in[0], in[1], ssm.ScanOptions{})
		return h
	}, s.Uniform(s.dtype, s.shape...), s.normal(s.shape...))
}

func mamba1(s setup) workload {
	config := ssm.DefaultMamba1Config(s.shape[2])
	config.StateSize = s.shape[3]
	return s.mixer(ssm.NewMamba1(s.Scope, config))
}

func lstm(s setup) workload {
	layer := nn.NewLSTM(s.Scope, s.shape[2], s.shape[3], nn.RecurrentConfig{})
	return s.module(layer, s.shape[:3], func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
		y, _ := layer.Forward(s, x, nn.LSTMState{}, nil)
		return y
	})
}

func gru(s setup) workload {
	layer := nn.NewGRU(s.Scope, s.shape[2], s.shape[3], nn.RecurrentConfig{})
	return s.module(layer, s.shape[:3], func(s *kiln.Scope, x *kiln.Tensor) *kiln.Tensor {
		y, _ := layer.Forward(s, x, nil, nil)
		return y
	})
}
