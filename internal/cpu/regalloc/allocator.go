package regalloc

import (
	"iter"

	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
)

// Class is a kind of register.
type Class uint8

// The classes.
const (
	Scalar Class = iota
	Vector
	Predicate
	classCount
)

// Reg is the number of a register within its class, below 32.
type Reg int8

// none stands for no register, slot, use or step.
const none = -1

type regSet uint32

func (s regSet) has(r Reg) bool { return s>>r&1 != 0 }
func (s *regSet) add(r Reg)     { *s |= 1 << r }

// assignment says which value each register holds.
type assignment [classCount][32]*Value

// File describes the registers of a class.
type File struct {
	Registers []Reg // in order of preference
	SlotBytes int   // the size and alignment of a spilled register
}

// Range lists the registers from one number to below another.
func Range(from, to Reg) (registers []Reg) {
	for r := from; r < to; r++ {
		registers = append(registers, r)
	}
	return registers
}

// Files describes all the registers that may be allocated.
type Files [classCount]File

// Machine emits the code that moves values about. That code must preserve the
// condition flags and use no other registers than it is given.
type Machine interface {
	Class(t ir.Type) Class
	Move(v *Value, to, from Reg)
	// Load recreates a constant, or reads any other value from its slot.
	Load(v *Value, to Reg)
	Store(v *Value, slot int, from Reg)
}

// Allocator hands out registers while a Program is translated. A register that
// it returns keeps its contents until the end of the step. Any call may emit
// code, so a step that branches asks for all its registers first.
type Allocator struct {
	machine  Machine
	files    Files
	steps    []*Value
	uses     []use
	firstUse []int32 // by step

	step    int32
	regions []*Region // those that enclose the step, after one for the whole program
	holder  assignment
	locked  [classCount]regSet // in use by this step

	freeSlots  [classCount][]int32
	spillBytes int
}

// New prepares to allocate registers for p, whose folded values are marked.
func New(p *Program, machine Machine, files Files) *Allocator {
	a := &Allocator{machine: machine, files: files, steps: p.Steps, regions: []*Region{{enter: none, leave: none}}}
	a.findUses()
	for _, v := range p.Inputs {
		v.slot = a.newSlot(Scalar)
	}
	return a
}

// Steps yields the steps that are not folded. The emitter calls Join on each
// Enter and Leave, and defines the value of any other step that has one.
func (a *Allocator) Steps() iter.Seq[*Value] {
	return func(yield func(*Value) bool) {
		for _, s := range a.steps {
			if s.Folded {
				continue
			}
			a.step = s.Step
			if !yield(s) {
				return
			}
			a.finishStep(s)
		}
	}
}

func (a *Allocator) finishStep(s *Value) {
	a.locked = [classCount]regSet{}
	r := a.region()
	for _, u := range a.usesIn(a.step, a.step) {
		v := u.value
		v.nextUse = u.next
		switch {
		case u.next == none:
			a.discard(v)
		case v.reg != none && v.Step < r.enter && a.uses[u.next].step == r.leave && r.resident[v.class][v.reg] != v:
			a.evict(v) // a visitor that this iteration has no more use for
		}
	}
	if s.lastUse == none {
		a.discard(s)
	}
}

// SpillBytes returns the size of the memory that all slots so far lie in.
func (a *Allocator) SpillBytes() int { return a.spillBytes }

// Slot returns where in spill memory a value lies that is neither constant nor
// in a register.
func (v *Value) Slot() int { return int(v.slot) }

// InRegister reports whether Use would emit no code.
func (v *Value) InRegister() bool { return v.reg != none }

// Use returns a register that holds v.
func (a *Allocator) Use(v *Value) Reg {
	if v.reg != none {
		a.locked[v.class].add(v.reg)
		return v.reg
	}
	r := a.Temp(a.machine.Class(v.Type))
	a.machine.Load(v, r)
	if !v.Folded {
		a.bind(v, r)
	}
	return r
}

// Temp returns a register for this step alone.
func (a *Allocator) Temp(c Class) Reg { return a.take(c, none) }

// Claim makes a given register a Temp. It comes before the step's other calls.
func (a *Allocator) Claim(c Class, r Reg) {
	if v := a.holder[c][r]; v != nil {
		a.evict(v)
	}
	a.locked[c].add(r)
}

// Define returns the register for the step's result. It may be that of an
// operand, so it is requested last and written after the operands are read.
func (a *Allocator) Define() Reg {
	for _, u := range a.usesIn(a.step, a.step) {
		if v := u.value; u.next == none && v.reg != none {
			a.locked[v.class] &^= 1 << v.reg
			a.unbind(v)
		}
	}
	return a.DefineApart()
}

// DefineApart returns a register for the step's result that no operand is in.
func (a *Allocator) DefineApart() Reg {
	s := a.steps[a.step]
	r := a.take(s.class, s.preferred())
	a.bind(s, r)
	return r
}

// DefineAs makes a claimed register or a Temp the step's result.
func (a *Allocator) DefineAs(r Reg) { a.bind(a.steps[a.step], r) }

// DefineFrom returns a register for the step's result that holds v for now, as
// an instruction that overwrites an operand needs. It is requested last.
func (a *Allocator) DefineFrom(v *Value) Reg {
	if a.Reusability(v) > 0 {
		r := a.Use(v)
		a.unbind(v)
		a.DefineAs(r)
		return r
	}
	if v.reg != none {
		a.Use(v)
	}
	r := a.DefineApart()
	a.copyTo(r, v)
	return r
}

// Reusability ranks the operands that DefineFrom could be given. It is 0 for
// one that would be copied, and highest for one that saves a move later.
func (a *Allocator) Reusability(v *Value) int {
	switch {
	case v.reg == none || v.lastStep > a.step:
		return 0
	case v.reg == a.steps[a.step].preferred():
		return 3
	case a.region().occupied[v.class].has(v.reg):
		return 2
	}
	return 1
}

func (a *Allocator) region() *Region { return a.regions[len(a.regions)-1] }

// preferred returns the register that v has to reach by the end of its region.
func (v *Value) preferred() Reg {
	if v.flowsInto == nil {
		return none
	}
	return v.flowsInto.home
}

// take empties and locks a register.
func (a *Allocator) take(c Class, preferred Reg) Reg {
	r := preferred
	if r == none || a.holder[c][r] != nil || a.locked[c].has(r) {
		r = a.cheapest(c)
	}
	a.Claim(c, r)
	return r
}

// cheapest returns a free register, if possible one that the region does not
// need back, or else the one whose value is needed last.
func (a *Allocator) cheapest(c Class) Reg {
	const free = 1 << 30
	best, bestScore := Reg(none), int32(-1)
	occupied := a.region().occupied[c]
	for _, r := range a.files[c].Registers {
		if a.locked[c].has(r) {
			continue
		}
		score := int32(free)
		if v := a.holder[c][r]; v != nil {
			score = a.uses[v.nextUse].step - a.step
			if v.isSaved() {
				score *= 2 // evicting it costs a load but no store
			}
		} else if !occupied.has(r) {
			return r
		}
		if score > bestScore {
			best, bestScore = r, score
		}
	}
	return best
}

func (a *Allocator) copyTo(r Reg, v *Value) {
	if v.reg == none {
		a.machine.Load(v, r)
	} else {
		a.machine.Move(v, r, v.reg)
	}
}

func (a *Allocator) bind(v *Value, r Reg) { a.holder[v.class][r], v.reg = v, r }

func (a *Allocator) unbind(v *Value) {
	if v.reg != none {
		a.holder[v.class][v.reg], v.reg = nil, none
	}
}

func (v *Value) isSaved() bool { return v.slot != none || v.IsConstant() }

func (a *Allocator) save(v *Value) {
	if !v.isSaved() {
		v.slot = a.newSlot(v.class)
		a.machine.Store(v, v.Slot(), v.reg)
	}
}

func (a *Allocator) evict(v *Value) {
	a.save(v)
	a.unbind(v)
}

func (a *Allocator) discard(v *Value) {
	a.unbind(v)
	a.dropSlot(v)
}

func (a *Allocator) newSlot(c Class) int32 {
	if free := a.freeSlots[c]; len(free) > 0 {
		a.freeSlots[c] = free[:len(free)-1]
		return free[len(free)-1]
	}
	size := a.files[c].SlotBytes
	slot := ints.RoundUp(a.spillBytes, size)
	a.spillBytes = slot + size
	return int32(slot)
}

func (a *Allocator) dropSlot(v *Value) {
	if v.slot != none && !v.shared {
		a.freeSlots[v.class] = append(a.freeSlots[v.class], v.slot)
	}
	v.slot, v.shared = none, false
}
