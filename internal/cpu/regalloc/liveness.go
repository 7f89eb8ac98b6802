package regalloc

// use records that a step needs a value. Uses are listed in step order, and
// those of one value are chained.
type use struct {
	value *Value
	step  int32
	next  int32
	depth int32 // how many loops enclose the step, or none if the use only keeps the value alive
}

// findUses lists the uses of every value and assigns the register classes.
func (a *Allocator) findUses() {
	a.uses = make([]use, 0, 3*len(a.steps))
	a.firstUse = make([]int32, len(a.steps)+1)
	depth := int32(0)
	for _, s := range a.steps {
		s.class = a.machine.Class(s.Type)
		if !s.Folded {
			a.readOperands(s, s.Step, depth)
		}
		switch r := s.Region; s.Op {
		case Enter:
			for _, x := range r.variables {
				a.addUse(x.initial, s.Step, depth)
				x.inside.class, x.after.class = x.initial.class, x.initial.class
			}
			if r.IsLoop {
				depth++
			}
		case Leave:
			for _, x := range r.variables {
				a.addUse(x.final, s.Step, depth)
			}
			if r.IsLoop {
				a.keepForNextIteration(r)
				depth--
			}
		}
		a.firstUse[s.Step+1] = int32(len(a.uses))
	}
}

func (a *Allocator) readOperands(v *Value, step, depth int32) {
	if v.Buffer != nil && v.Buffer.Base != nil {
		a.addUse(v.Buffer.Base, step, depth)
	}
	for _, arg := range v.Args {
		if arg.Folded {
			a.readOperands(arg, step, depth)
		} else {
			a.addUse(arg, step, depth)
		}
	}
}

func (a *Allocator) addUse(v *Value, step, depth int32) {
	index := int32(len(a.uses))
	if v.lastUse == none {
		v.nextUse, v.class = index, a.machine.Class(v.Type)
	} else {
		a.uses[v.lastUse].next = index
	}
	v.lastUse, v.lastStep = index, step
	a.uses = append(a.uses, use{v, step, none, depth})
}

// keepForNextIteration extends to the end of a loop what it reads from outside.
func (a *Allocator) keepForNextIteration(r *Region) {
	for _, u := range a.uses[a.firstUse[r.enter+1]:] {
		if v := u.value; v.Step < r.enter && v.lastStep < r.leave {
			a.addUse(v, r.leave, none)
		}
	}
}

// usesIn returns the uses by the steps first to last.
func (a *Allocator) usesIn(first, last int32) []use {
	return a.uses[a.firstUse[first]:a.firstUse[last+1]]
}

// pressure returns the most registers that the values defined in r need at once.
func (a *Allocator) pressure(r *Region) (peak [classCount]int) {
	var live [classCount]int
	born := func(v *Value) {
		if v.lastUse != none {
			live[v.class]++
			peak[v.class] = max(peak[v.class], live[v.class])
		}
	}
	for _, s := range a.steps[r.enter:r.leave] {
		for _, u := range a.usesIn(s.Step, s.Step) {
			if u.next == none && u.value.Step >= r.enter {
				live[u.value.class]--
			}
		}
		born(s)
		if s.Region == nil {
			continue
		}
		for _, x := range s.Region.variables {
			if s.Op == Enter {
				born(x.inside)
			} else {
				born(x.after)
			}
		}
	}
	return peak
}
