package nn

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tensorio"
)

// Save writes a module's variables to a safetensors file, atomically. A tied variable is stored once.
func Save(path string, module any) error {
	// PyTorch's loaders look for this entry; it says that weights are laid out as they expect.
	metadata := map[string]string{"format": "pt"}
	return tensorio.WriteSafetensors(path, tensorio.Safetensors{Tensors: Variables(module).Values(), Metadata: metadata})
}

// Load sets a module's variables from a safetensors file, by the rules of [ParamList.Assign].
func Load(path string, module any) error {
	file, err := tensorio.ReadSafetensors(path)
	if err != nil {
		return err
	}
	if err := Variables(module).Assign(file.Tensors); err != nil {
		return fmt.Errorf("%s does not fit the model: %w", path, err)
	}
	return nil
}

// Values returns a snapshot of the variables, by name.
func (l ParamList) Values() map[string]*kiln.Tensor {
	values := make(map[string]*kiln.Tensor, len(l))
	for _, p := range l {
		values[p.Name] = p.Var.Value()
	}
	return values
}

// Assign sets every variable to the tensor of its name, converting between floating-point dtypes
// and between integer ones. Each stays on its device.
// A tied variable may be given under any of its names, or under several if the tensors are equal.
// If any tensor is missing, unexpected or misshapen, the error names them all and nothing changes.
func (l ParamList) Assign(tensors map[string]*kiln.Tensor) error {
	var mismatch error
	err := kiln.Try(func() {
		var values []*kiln.Tensor
		if values, mismatch = l.match(tensors); mismatch != nil {
			return
		}
		kiln.NewScope(0).Update(func(s *kiln.Scope) {
			for i, p := range l {
				s.Set(p.Var, values[i].Cast(p.Var.DType()))
			}
		})
	})
	return errors.Join(mismatch, err)
}

// match picks the tensor for each parameter.
func (l ParamList) match(tensors map[string]*kiln.Tensor) ([]*kiln.Tensor, error) {
	values := make([]*kiln.Tensor, len(l))
	unexpected := maps.Clone(tensors)
	var missing, problems []string
	for i, p := range l {
		for _, name := range append([]string{p.Name}, p.Aliases...) {
			t := tensors[name]
			delete(unexpected, name)
			switch {
			case t == nil:
				continue
			case !slices.Equal(t.Shape(), p.Var.Shape()):
				problems = append(problems, fmt.Sprintf("%s has shape %v, want %v", name, t.Shape(), p.Var.Shape()))
			case t.DType().IsFloat() != p.Var.DType().IsFloat() || t.DType().IsInteger() != p.Var.DType().IsInteger():
				problems = append(problems, fmt.Sprintf("%s has dtype %v, want %v", name, t.DType(), p.Var.DType()))
			case values[i] != nil && values[i] != t && !bytes.Equal(t.Bytes(), values[i].Bytes()):
				problems = append(problems, fmt.Sprintf("%s differs from %s, to which it is tied", name, p.Name))
			}
			values[i] = t
		}
		if values[i] == nil {
			missing = append(missing, p.Name)
		}
	}
	if len(missing) > 0 {
		problems = append(problems, "missing "+strings.Join(missing, ", "))
	}
	if len(unexpected) > 0 {
		problems = append(problems, fmt.Sprintf("unexpected %q", slices.Sorted(maps.Keys(unexpected))))
	}
	if len(problems) > 0 {
		return nil, errors.New(strings.Join(problems, "; "))
	}
	return values, nil
}
