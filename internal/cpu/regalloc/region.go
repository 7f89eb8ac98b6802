package regalloc

import (
	"cmp"
	"slices"
)

// Join brings the registers into the state that holds on every edge into and
// out of a region's body. The emitter calls it on an Enter or a Leave, between
// setting the condition flags and branching on them.
func (a *Allocator) Join() {
	a.locked = [classCount]regSet{}
	if s := a.steps[a.step]; s.Op == Enter {
		a.enter(s.Region)
	} else {
		a.leave(s.Region)
	}
}

func (a *Allocator) enter(r *Region) {
	if r.IsLoop {
		a.planLoop(r)
	} else {
		for v := range a.survivors {
			r.place(v, v.reg)
		}
		a.placeVariables(r, r.variablePointers())
	}
	wanted := r.resident
	for _, x := range r.variables {
		if x.home != none {
			wanted[x.inside.class][x.home] = x.initial
			continue
		}
		x.after.slot = a.newSlot(x.after.class)
		x.inside.slot, x.inside.shared = x.after.slot, true
		a.storeVariable(x, x.initial)
	}
	for v := range a.survivors {
		if !slices.Contains(r.resident[v.class][:], v) {
			a.save(v)
		}
	}
	a.shuffle(&wanted)
	r.eachResident(func(v *Value, reg Reg) {
		a.bind(v, reg)
		if !v.isSaved() {
			r.unsaved[v.class].add(reg)
		}
	})
	for _, x := range r.variables {
		if x.home != none {
			a.bindIfUsed(x.inside, x.home)
		}
	}
	a.regions = append(a.regions, r)
}

func (a *Allocator) leave(r *Region) {
	var wanted assignment
	r.eachResident(func(v *Value, reg Reg) {
		if r.IsLoop || v.lastStep > a.step {
			wanted[v.class][reg] = v
		}
	})
	for _, x := range r.variables {
		if x.home != none {
			wanted[x.inside.class][x.home] = x.final
		} else if x.final != x.inside {
			if x.inside.lastStep == a.step { // another variable takes the value about to be overwritten
				a.Use(x.inside)
				a.dropSlot(x.inside)
			}
			a.storeVariable(x, x.final)
		}
	}
	a.shuffle(&wanted)
	r.eachResident(func(v *Value, reg Reg) {
		if v.lastStep > a.step {
			a.bind(v, reg)
		}
		if r.unsaved[v.class].has(reg) {
			a.dropSlot(v) // a spill in the body did not happen if the body was skipped
		}
	})
	for _, x := range r.variables {
		a.bindIfUsed(x.after, x.home)
	}
	a.regions = a.regions[:len(a.regions)-1]
}

func (a *Allocator) bindIfUsed(v *Value, reg Reg) {
	if v.lastUse == none {
		a.dropSlot(v)
	} else if reg != none {
		a.bind(v, reg)
	}
}

func (a *Allocator) storeVariable(x variable, v *Value) {
	a.machine.Store(v, x.after.Slot(), a.Use(v))
	a.locked = [classCount]regSet{}
}

// survivors yields the values in registers that are needed after this step.
func (a *Allocator) survivors(yield func(*Value) bool) {
	for c := range a.holder {
		for _, v := range &a.holder[c] {
			if v != nil && v.lastStep > a.step && !yield(v) {
				return
			}
		}
	}
}

// shuffle fills registers with the wanted values as if all at once, and leaves
// every register unbound.
func (a *Allocator) shuffle(wanted *assignment) {
	for c, file := range a.files {
		want, holder := &wanted[c], &a.holder[c]
		for _, r := range file.Registers {
			if want[r] == holder[r] {
				want[r] = nil
			}
		}
		for a.moveSome(file.Registers, want, holder) {
		}
		for _, r := range file.Registers {
			if want[r] != nil {
				a.machine.Load(want[r], r)
			}
			if holder[r] != nil {
				a.unbind(holder[r])
			}
		}
	}
}

// moveSome makes the moves that destroy no source of another, or else breaks a
// cycle through memory. It reports whether any moves remain.
func (a *Allocator) moveSome(registers []Reg, want, holder *[32]*Value) bool {
	var obstacle *Value
	moved := false
	for _, r := range registers {
		v, old := want[r], holder[r]
		if v == nil || v.reg == none {
			continue
		}
		if old != nil && slices.Contains(want[:], old) {
			obstacle = old
			continue
		}
		a.machine.Move(v, r, v.reg)
		want[r], moved = nil, true
	}
	if obstacle != nil && !moved {
		a.evict(obstacle)
	}
	return obstacle != nil
}

// planLoop chooses the values that stay in registers throughout r. Variables
// come first; then what the loop reads, while that leaves room for what it
// computes; then bystanders.
func (a *Allocator) planLoop(r *Region) {
	pressure := a.pressure(r)
	invariants := a.weigh(r)
	variables := r.variablePointers()
	slices.SortStableFunc(variables, func(x, y *variable) int { return cmp.Compare(y.inside.weight, x.inside.weight) })

	var room, demand [classCount]int
	for c, file := range a.files {
		room[c] = len(file.Registers) - pressure[c]
	}
	for i, x := range slices.Backward(variables) {
		if c := x.inside.class; room[c] < 0 {
			room[c]++
			variables = slices.Delete(variables, i, i+1)
		} else if x.inside.lastUse == none {
			room[c]-- // it needs a home although it adds no pressure
		}
	}
	for _, v := range invariants {
		demand[v.class]++
	}
	for c := range room {
		if demand[c] != room[c] {
			room[c]-- // for reloads and the emitter's temporaries
		}
	}
	var absent []*Value
	admit := func(v *Value) {
		if room[v.class]--; room[v.class] < 0 {
			return
		}
		if v.reg == none {
			absent = append(absent, v)
		} else {
			r.place(v, v.reg)
		}
	}
	for _, v := range invariants {
		admit(v)
	}
	for v := range a.survivors {
		if v.weight == 0 {
			admit(v)
		}
	}
	a.placeVariables(r, variables)
	for _, v := range absent {
		r.place(v, a.vacancy(r, v.class))
	}
	for _, v := range invariants {
		v.weight = 0
	}
	for _, x := range r.variables {
		x.inside.weight = 0
	}
}

// weigh estimates how often r reads its variables and the values from outside,
// and returns the latter, heaviest first.
func (a *Allocator) weigh(r *Region) (invariants []*Value) {
	uses := a.usesIn(r.enter+1, r.leave)
	depth := int32(0)
	for _, outer := range a.regions {
		if outer.IsLoop {
			depth++
		}
	}
	for _, u := range uses {
		v := u.value
		if u.depth == none || v.Step > r.enter {
			continue
		}
		if v.weight == 0 && v.Step < r.enter {
			invariants = append(invariants, v)
		}
		v.weight += 1 << (3 * min(u.depth-depth, 5))
	}
	slices.SortStableFunc(invariants, func(v, w *Value) int { return cmp.Compare(w.weight, v.weight) })
	return invariants
}

// placeVariables gives variables homes while there are any, if possible where
// their initial values are.
func (a *Allocator) placeVariables(r *Region, variables []*variable) {
	for _, x := range variables {
		if v := x.initial; v.reg != none && !r.occupied[v.class].has(v.reg) {
			x.home = v.reg
			r.occupied[v.class].add(x.home)
		}
	}
	for _, x := range variables {
		if x.home == none {
			x.home = a.vacancy(r, x.inside.class)
		}
	}
}

// vacancy occupies a register of r, or returns none.
func (a *Allocator) vacancy(r *Region, c Class) Reg {
	for _, reg := range a.files[c].Registers {
		if !r.occupied[c].has(reg) {
			r.occupied[c].add(reg)
			return reg
		}
	}
	return none
}

func (r *Region) place(v *Value, reg Reg) {
	if reg != none {
		r.resident[v.class][reg] = v
		r.occupied[v.class].add(reg)
	}
}

func (r *Region) eachResident(visit func(*Value, Reg)) {
	for c := range r.resident {
		for reg, v := range &r.resident[c] {
			if v != nil {
				visit(v, Reg(reg))
			}
		}
	}
}

func (r *Region) variablePointers() []*variable {
	pointers := make([]*variable, len(r.variables))
	for i := range pointers {
		pointers[i] = &r.variables[i]
	}
	return pointers
}
