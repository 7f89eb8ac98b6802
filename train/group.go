package train

import (
	"encoding/json"
	"errors"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// A Group is the processes of a data-parallel run, as package dist provides them. All make the same
// calls in the same order.
type Group interface {
	Rank() int
	Size() int
	// Mean averages each tensor over the ranks, within a compiled step, and gives all the same bits.
	Mean(tensors []*kiln.Tensor) []*kiln.Tensor
	// Sum replaces each value by its sum over the ranks.
	Sum(values []float64) error
	// Broadcast returns rank 0's bytes.
	Broadcast(data []byte) ([]byte, error)
}

// Alone returns the group of one process.
func Alone() Group { return alone{} }

type alone struct{}

func (alone) Rank() int                                  { return 0 }
func (alone) Size() int                                  { return 1 }
func (alone) Mean(tensors []*kiln.Tensor) []*kiln.Tensor { return tensors }
func (alone) Sum([]float64) error                        { return nil }
func (alone) Broadcast(data []byte) ([]byte, error)      { return data, nil }

// Lead calls f on rank 0 alone, and returns its result to every rank. The others get the value as
// JSON carries it, and an error's text.
func Lead[T any](g Group, f func() (T, error)) (value T, err error) {
	if g.Size() == 1 {
		return f()
	}
	var outcome struct {
		Value   T
		Failure string
	}
	var message []byte
	if g.Rank() == 0 {
		if value, err = f(); err == nil {
			outcome.Value = value
			message, err = json.Marshal(outcome)
		}
		if err != nil {
			message, _ = json.Marshal(map[string]string{"Failure": err.Error()}) // strings always encode
		}
	}
	message, lost := g.Broadcast(message)
	if g.Rank() == 0 || lost != nil {
		return value, errors.Join(err, lost)
	}
	if err := json.Unmarshal(message, &outcome); err != nil || outcome.Failure == "" {
		return outcome.Value, err
	}
	return value, errors.New(outcome.Failure)
}

// lead is Lead for a function without a result.
func lead(g Group, f func() error) error {
	_, err := Lead(g, func() (none struct{}, err error) { return none, f() })
	return err
}

// agree sets each flag that any rank has set.
func agree(g Group, flags ...*bool) error {
	if g.Size() == 1 {
		return nil
	}
	votes := make([]float64, len(flags))
	for i, flag := range flags {
		if *flag {
			votes[i] = 1
		}
	}
	err := g.Sum(votes)
	for i, flag := range flags {
		*flag = votes[i] > 0
	}
	return err
}

// broadcast gives variables the values that they have on rank 0.
func broadcast(g Group, variables nn.ParamList) error {
	if g.Size() == 1 {
		return nil
	}
	for _, p := range variables {
		var bytes []byte
		if g.Rank() == 0 {
			bytes = p.Var.Value().Bytes()
		}
		bytes, err := g.Broadcast(bytes)
		if err != nil {
			return err
		}
		if g.Rank() != 0 {
			kiln.NewScope(0).Set(p.Var, kiln.FromBytes(p.Var.DType(), bytes, p.Var.Shape()...))
		}
	}
	return nil
}
