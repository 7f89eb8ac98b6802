package ir

// TeamSubgroups is how many subgroups make a team. The first one's number is a multiple of it.
const TeamSubgroups = 4

// MostTeamColumns is how wide the b of a TeamMultiply may be.
const MostTeamColumns = 64

// AddressUnit is the bytes in which a TeamMultiply counts: one line of a block.
const AddressUnit = 16

// SwizzleBytes is the alignment of memory whose lines are swizzled.
const SwizzleBytes = 1024

// TeamFactor is how the b of a TeamMultiply lies in local memory: in blocks of
// 8×8 numbers, each of which is eight lines of one AddressUnit.
type TeamFactor struct {
	F16    bool // or else it is bf16, like a
	ByRows bool // a line is part of a row, or else of a column
	// Swizzled lines lie 8 units apart, and then the low three bits of an address
	// are XORed with the next three. Other lines follow one another.
	Swizzled     bool
	Down, Across uint16 // the units from one block to the next
}

// Imm returns the factor as an instruction holds it.
func (f TeamFactor) Imm() int64 {
	imm := int64(f.Down) | int64(f.Across)<<16
	for i, set := range []bool{f.F16, f.ByRows, f.Swizzled} {
		if set {
			imm |= 1 << (32 + i)
		}
	}
	return imm
}

// TeamFactorOf is the inverse of Imm.
func TeamFactorOf(imm int64) TeamFactor {
	return TeamFactor{imm>>32&1 != 0, imm>>33&1 != 0, imm>>34&1 != 0, uint16(imm), uint16(imm >> 16)}
}

// Distance returns the bytes from b's first element to (i, j), before any swizzling.
func (f TeamFactor) Distance(i, j int) int {
	line, along := j%8, i%8
	if f.ByRows {
		line, along = along, line
	}
	if f.Swizzled {
		line *= 8
	}
	return (i/8*int(f.Down)+j/8*int(f.Across)+line)*AddressUnit + 2*along
}

// Sums returns the variables that a TeamMultiply adds to.
func (in *Instr) Sums() []*Instr { return in.Args[2:] }
