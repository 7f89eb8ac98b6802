package ir

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// typeSet has a bit for each Type.
type typeSet uint8

const (
	void     typeSet = 1 << Void
	scalars  typeSet = 1 << Int
	masks    typeSet = 1 << Mask
	integers typeSet = 1<<I32 | 1<<I64
	floats   typeSet = 1<<F32 | 1<<F64
	words    typeSet = 1<<I32 | 1<<F32
	quads    typeSet = 1 << Quad
	numbers          = integers | floats
	vectors          = numbers | masks

	// same stands for exactly the type of the instruction's result.
	same typeSet = 0
)

func (s typeSet) has(t Type) bool { return s>>t&1 != 0 }

// A signature lists the types that an op yields and takes.
type signature struct {
	result typeSet
	args   []typeSet
	masked bool // a Mask may follow the arguments
}

func takes(result typeSet, args ...typeSet) signature { return signature{result: result, args: args} }

func (s signature) orMasked() signature {
	s.masked = true
	return s
}

var (
	arithmetic  = takes(numbers|scalars, same, same)
	logic       = takes(integers|masks|scalars, same, same)
	shift       = takes(integers|scalars, same)
	pack        = takes(1<<I32, 1<<F32, 1<<F32)
	multiply    = takes(quads, same, 1<<I32, 1<<I32, same)
	loadBlocks  = takes(quads, scalars, integers)
	storeBlocks = takes(void, scalars, integers, quads)
	comparison  = takes(masks|scalars, numbers|scalars, numbers|scalars)
)

var signatures = [opCount]signature{
	Const: takes(vectors | scalars), Param: takes(scalars), Lane: takes(integers),
	Splat: takes(integers|masks, scalars), First: takes(scalars, integers), Any: takes(scalars, masks),
	Add: arithmetic, Sub: arithmetic, Mul: arithmetic, Div: arithmetic, Min: arithmetic, Max: arithmetic,
	FMA: takes(floats, same, same, same), DotPairs: takes(1<<F32, same, same, same),
	Sqrt: takes(floats, same), Floor: takes(floats, same), RoundEven: takes(floats, same),
	And: logic, Or: logic, Xor: logic,
	ShiftLeft: shift, ShiftRight: shift, ShiftRightSigned: shift,
	Equal: comparison, NotEqual: comparison, Less: comparison, LessEqual: comparison,
	Select:  takes(numbers|scalars, masks|scalars, same, same),
	Convert: takes(numbers, numbers), Bitcast: takes(numbers, numbers),
	HalfToFloat: takes(1<<F32, 1<<I32), FloatToHalf: takes(1<<I32, 1<<F32), ToPairs: takes(1<<F32, same, same),
	Butterfly: takes(numbers, same), ZipLow: takes(numbers, same, same), ZipHigh: takes(numbers, same, same),
	LoadOne:  takes(numbers|scalars, scalars),
	Load:     takes(numbers, scalars).orMasked(),
	Gather:   takes(numbers, scalars, integers).orMasked(),
	StoreOne: takes(void, scalars, numbers),
	Store:    takes(void, scalars, numbers).orMasked(),
	Scatter:  takes(void, scalars, integers, numbers).orMasked(),
	Prefetch: takes(void, scalars),
	Var:      takes(vectors, same), Get: takes(vectors, same), Set: takes(void, vectors, vectors),
	Loop: takes(scalars, scalars, scalars), Tasks: takes(scalars), If: takes(void, scalars), Fault: takes(void),
	Subgroup: takes(scalars), Barrier: takes(void),
	Join: takes(quads, words, words, words, words), Part: takes(words, quads),
	PackBF16: pack, PackF16: pack, MultiplyBF16: multiply, MultiplyF16: multiply,
	RoughExp2: takes(1<<F32, same), RoughInverse: takes(1<<F32, same), RoughSin: takes(1<<F32, same), RoughCos: takes(1<<F32, same),
	MultiplyTF32: takes(quads, same, 1<<F32, 1<<F32, same), TeamMultiply: takes(void, scalars, quads),
	StoreBlocks: storeBlocks, StoreBlocksTransposed: storeBlocks, ScatterPair: storeBlocks.orMasked(),
	LoadBlocks: loadBlocks, LoadBlocksTransposed: loadBlocks, GatherQuad: loadBlocks.orMasked(),
	ScatterWords: takes(void, scalars, integers, 1<<I32|quads).orMasked(),
	Fetch:        takes(void, scalars, integers, 1<<I32, masks).orMasked(),
	Commit:       takes(void), Await: takes(void),
}

// Verify returns the first way in which a numbered kernel breaks the rules of
// this package, or nil.
func (k *Kernel) Verify() error { return k.verify(true) }

// VerifyFor is Verify, and also checks that the kernel's vectors fit a target.
func (k *Kernel) VerifyFor(t Target) error {
	var missing error
	Walk(k.Body, func(in *Instr) {
		if (in.Op == DotPairs || in.Op == ToPairs) && !t.DotPairs || in.Op.NeedsTensorCores() && !t.TensorCores || in.Op.NeedsTeams() && !t.Teams {
			missing = fmt.Errorf("ir: the target has no %v", in.Op)
		}
	})
	if missing != nil {
		return missing
	}
	if t.GPU {
		if k.Lanes < SubgroupSize || k.Lanes > SubgroupSize*t.ThreadLanes {
			return fmt.Errorf("ir: %d lanes do not suit threads of at most %d", k.Lanes, t.ThreadLanes)
		}
		return k.Verify()
	}
	half := 8*k.Lanes == t.VectorBytes
	if !half && 4*k.Lanes != t.VectorBytes {
		return fmt.Errorf("ir: %d lanes do not suit vectors of %d bytes", k.Lanes, t.VectorBytes)
	}
	return k.verify(half)
}

func (k *Kernel) verify(allowWide bool) error {
	if !isPowerOfTwo(int64(k.Lanes)) {
		return fmt.Errorf("ir: %d lanes are not a power of two", k.Lanes)
	}
	for i, b := range k.Buffers {
		if !isPowerOfTwo(int64(b.ElemSize)) || b.ElemSize > 8 || b.Arg < 0 || b.Offset < 0 || b.Local && b.Offset > k.LocalBytes {
			return fmt.Errorf("ir: buffer %d is malformed: %+v", i, b)
		}
	}
	v := verifier{Kernel: k, allowWide: allowWide, visible: map[*Instr]bool{}}
	if err := v.body(k.Body, true); err != nil {
		return err
	}
	if v.seen != k.Count || v.taskLoops > 1 {
		return fmt.Errorf("ir: found %d of %d instructions and %d loops over tasks", v.seen, k.Count, v.taskLoops)
	}
	return nil
}

func isPowerOfTwo(n int64) bool { return n > 0 && bits.OnesCount64(uint64(n)) == 1 }

type verifier struct {
	*Kernel
	allowWide       bool
	visible         map[*Instr]bool
	seen, taskLoops int
}

func (v *verifier) body(body []*Instr, outermost bool) error {
	for _, in := range body {
		if in.Op >= opCount || in.Type > Quad {
			return fmt.Errorf("ir: v%d has an unknown op or type", in.ID)
		}
		if err := v.instr(in, outermost); err != nil {
			return fmt.Errorf("ir: v%d (%v %v): %w", in.ID, in.Type, in.Op, err)
		}
		v.seen++
		if in.Op == Tasks {
			v.taskLoops++
		}
		v.visible[in] = true
		if err := v.body(in.Body, false); err != nil {
			return err
		}
		v.visible[in] = !in.Op.HasBody() // a counter ends with its loop
	}
	for _, in := range body {
		delete(v.visible, in)
	}
	return nil
}

func (v *verifier) instr(in *Instr, outermost bool) error {
	switch {
	case in.ID != v.seen:
		return fmt.Errorf("is instruction number %d", v.seen)
	case len(in.Body) > 0 && !in.Op.HasBody():
		return errors.New("cannot have a body")
	case in.Op == Tasks && !outermost:
		return errors.New("is not outermost")
	case in.Op.NeedsTensorCores() && !in.Op.IsLanewise() && (v.Subgroups == 0 || v.Lanes != SubgroupSize):
		return errors.New("needs subgroups with one lane to a thread")
	case in.Op == TeamMultiply && (v.Subgroups%TeamSubgroups != 0 || len(in.Args) < 6 || len(in.Sums())%4 != 0 || 2*len(in.Sums()) > MostTeamColumns):
		return errors.New("needs whole teams, and whole blocks of sums")
	case in.Type.IsWide() && !v.allowWide:
		return fmt.Errorf("has 64-bit lanes, of which %d do not fit a vector", v.Lanes)
	}
	for i, arg := range in.Args {
		if !v.visible[arg] {
			return fmt.Errorf("argument %d is not visible here", i)
		}
		if (arg.Op == Var) != (i == 0 && (in.Op == Get || in.Op == Set) || i >= 2 && in.Op == TeamMultiply) {
			return fmt.Errorf("argument %d: a variable is the first argument of get and set, or the sum of a team, and nothing else", i)
		}
	}
	if err := signatures[in.Op].check(in); err != nil {
		return err
	}
	if !typesAgree(in) {
		return errors.New("has types that do not go together")
	}
	if !v.immediateFits(in) {
		return fmt.Errorf("cannot have the immediate %d", in.Imm)
	}
	if in.Op.AccessesMemory() {
		return v.access(in)
	}
	return nil
}

func (s signature) check(in *Instr) error {
	if !s.result.has(in.Type) {
		return errors.New("cannot yield that type")
	}
	want := s.args
	if s.masked && len(in.Args) > len(want) {
		want = append(slices.Clip(want), masks)
	}
	if in.Op == TeamMultiply {
		want = slices.Concat(want, slices.Repeat([]typeSet{1 << F32}, len(in.Sums())))
	}
	if len(in.Args) != len(want) {
		return fmt.Errorf("has %d arguments, not %d", len(in.Args), len(want))
	}
	for i, arg := range in.Args {
		if !want[i].has(arg.Type) && (want[i] != same || arg.Type != in.Type) {
			return fmt.Errorf("argument %d cannot be %v", i, arg.Type)
		}
	}
	return nil
}

// typesAgree checks the relations between types that a signature cannot state.
func typesAgree(in *Instr) bool {
	switch in.Op {
	case Equal, NotEqual, Less, LessEqual:
		return in.Args[0].Type == in.Args[1].Type && (in.Type == Int) == (in.Args[0].Type == Int)
	case Select:
		return (in.Type == Int) == (in.Args[0].Type == Int)
	case Bitcast:
		return in.Type.IsWide() == in.Args[0].Type.IsWide() && in.Type != in.Args[0].Type
	case Set:
		return in.Args[0].Type == in.Args[1].Type
	}
	return true
}

func (v *verifier) immediateFits(in *Instr) bool {
	switch in.Op {
	case Const:
		return in.Type != Mask || in.Imm == 0 || in.Imm == 1
	case Part:
		return in.Imm >= 0 && in.Imm < 4
	case Param, Await:
		return in.Imm >= 0
	case ShiftLeft, ShiftRight, ShiftRightSigned:
		return in.Imm >= 0 && in.Imm < 64 && (in.Type != I32 || in.Imm < 32)
	case Butterfly:
		return isPowerOfTwo(in.Imm) && in.Imm < int64(v.Lanes)
	case ZipLow, ZipHigh:
		return in.Imm == 0 || in.Imm == 1
	case Fault:
		return in.Imm > 0
	}
	return true
}

func (v *verifier) access(in *Instr) error {
	if in.Buffer < 0 || in.Buffer >= len(v.Buffers) {
		return fmt.Errorf("addresses buffer %d of %d", in.Buffer, len(v.Buffers))
	}
	moved := in.Type
	switch in.Op {
	case Prefetch, GatherQuad, ScatterWords, ScatterPair:
		return nil
	case LoadBlocks, LoadBlocksTransposed, StoreBlocks, StoreBlocksTransposed, Fetch:
		if v.Buffers[in.Buffer].Local == (in.Op == Fetch) {
			return errors.New("addresses the wrong kind of buffer")
		}
		return nil
	case StoreOne, Store:
		moved = in.Args[1].Type
	case Scatter:
		moved = in.Args[2].Type
	}
	size := v.Buffers[in.Buffer].ElemSize
	if moved != Int && (moved.IsWide() != (size == 8) || moved == F32 && size != 4) {
		return fmt.Errorf("moves %v lanes, but the elements have %d bytes", moved, size)
	}
	return nil
}
