package plan

import (
	"encoding/binary"
	"slices"

	"github.com/kiln/kiln/internal/graph"
)

// stepKey tells steps whose kernels differ apart.
type stepKey struct {
	bytes   []byte
	numbers map[*value]int
}

// key returns the key of a step that is passed the given arrays.
func (st *step) key(arrays []*value) string {
	k := stepKey{numbers: map[*value]int{}}
	for _, s := range st.sources {
		k.put(slices.Index(arrays, s.value))
		k.meet(s.value)
	}
	for i, v := range arrays {
		if v.isCold() && !slices.ContainsFunc(st.sources, func(s source) bool { return s.value == v }) {
			k.put(-2, i)
		}
	}
	k.put(-1)
	if st.call != nil {
		k.putValue(st.call)
	}
	for _, l := range st.loops {
		k.put(len(l.members), slices.Index(st.overwrites, l.result))
		for _, v := range l.values() {
			k.putValue(v)
			if k.put(slices.Index(arrays, v), slices.Index(arrays, v.concat)); v.concat != nil {
				k.meet(v.concat)
				k.putOp(v.concat.op)
				k.put(v.start)
			}
		}
	}
	return string(k.bytes)
}

// meet adds a value's number and, if it is new, its type.
func (k *stepKey) meet(v *value) (isNew bool) {
	if n, known := k.numbers[v]; known {
		k.put(n)
		return false
	}
	k.numbers[v] = len(k.numbers)
	k.put(-1, int(v.dtype))
	k.put(v.shape...)
	return true
}

// putValue adds how a value is computed from those that the key has met.
func (k *stepKey) putValue(v *value) {
	if !k.meet(v) {
		return
	}
	k.putOp(v.op)
	k.put(len(v.inputs))
	for _, in := range v.inputs {
		k.putValue(in)
	}
}

func (k *stepKey) putOp(op *graph.Op) { k.bytes = appendOp(k.bytes, op) }

func (k *stepKey) put(numbers ...int) { k.bytes = appendInts(k.bytes, numbers) }

// appendOp appends what tells an op from others.
func appendOp(key []byte, op *graph.Op) []byte {
	key = append(append(key, 'o', byte(op.Kind), byte(len(op.Name))), op.Name...)
	return appendInts(binary.AppendUvarint(binary.AppendUvarint(key, op.Identity), uint64(len(op.Offsets))), op.Params)
}

func appendInts(key []byte, numbers []int) []byte {
	key = binary.AppendUvarint(key, uint64(len(numbers)))
	for _, n := range numbers {
		key = binary.AppendVarint(key, int64(n))
	}
	return key
}
