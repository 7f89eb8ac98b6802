package kernel

import "github.com/kiln/kiln/internal/ir"

// TeamSubgroups is how many subgroups make a team: 0 to 3, 4 to 7, and so on.
const TeamSubgroups = ir.TeamSubgroups

// HasTeams reports whether AddTeamProduct can be faster than AddProduct.
func (k *Builder) HasTeams() bool { return k.target.Teams }

// AddTeamProduct is AddProduct for when all subgroups of a team call it with the
// same b, which must not change before the next Barrier. They may then read b
// once between them, and go on with other work until they next use the tile.
//
// That needs a device that HasTeams, whole teams, and a b of 16-bit numbers in
// Local memory: one of a Pipeline's matrices, with extents that are multiples of
// 64, or one that lies in blocks of 8×8.
func (t *Tile) AddTeamProduct(a Factor, b Matrix) {
	k := t.k
	t.checkProduct(a, b)
	if !k.HasTeams() || k.kernel.Subgroups%TeamSubgroups != 0 || !k.packs(b.buffer.dtype) || t.dtype != F32 || !t.addInTeam(a, b) {
		t.AddProduct(a, b)
	}
}

func (t *Tile) addInTeam(a Factor, b Matrix) bool {
	k := t.k
	type part struct {
		step, left, columns int
		address             *ir.Instr
		factor              ir.TeamFactor
	}
	var parts []part
	for step := range b.rows / TileSide {
		for left := 0; left < b.columns; left += ir.MostTeamColumns {
			columns := min(b.columns-left, ir.MostTeamColumns)
			address, factor := b.Slice(step*TileSide, left, TileSide, columns).teamFactor()
			if address == nil {
				return false
			}
			parts = append(parts, part{step, left, columns, address, factor})
		}
	}
	for top := range t.squares {
		// With nothing between them, the products make one batch.
		var strips []*ir.Instr
		for step := range b.rows / TileSide {
			strips = append(strips, k.join(k.teamWords(a, top, step, b.buffer.dtype)))
		}
		for _, p := range parts {
			args, sums := []*ir.Instr{p.address, strips[p.step]}, t.Slice(top*TileSide, p.left, TileSide, p.columns)
			for _, square := range sums.squares[0] {
				for _, pair := range square {
					args = append(args, pair[0].decl, pair[1].decl)
				}
			}
			k.pinned(&ir.Instr{Op: ir.TeamMultiply, Imm: p.factor.Imm(), Args: args})
		}
	}
	return true
}

// teamWords hides from CUDA's assembler that some words of a matrix may be constants. Where two
// products share such a word, that of CUDA 13.0 sets its register only after the first has read it.
func (k *Builder) teamWords(a Factor, top, left int, t DType) [4]*ir.Instr {
	words := a.words(top, left, t)
	if _, isMatrix := a.(Matrix); isMatrix && words[0].Op != ir.Part {
		zero := k.Lane().Cast(I32).And(k.Param(0).Cast(I32))
		for i, word := range words {
			words[i] = k.wrap(I32, word).Xor(zero).vector()
		}
	}
	return words
}

// teamFactor describes 16 rows as a TeamMultiply takes them. The address is nil if it cannot.
func (m Matrix) teamFactor() (address *ir.Instr, f ir.TeamFactor) {
	const unit = ir.AddressUnit / 2 // in elements
	k, memory := m.buffer.k, m.buffer.memory
	if memory == nil || !memory.Local || m.height != nil {
		return nil, f
	}
	flat := func(i, j int) *affine { return k.Ravel(m.at(k.Int(i), k.Int(j)), m.buffer.shape...).sum }
	origin := flat(0, 0)
	distance := func(i, j int) int {
		if d := flat(i, j).plus(origin, -1); d.isConstant() {
			return int(d.offset)
		}
		return -1
	}
	f = ir.TeamFactor{
		F16: m.buffer.dtype == F16, ByRows: distance(0, 1) == 1, Swizzled: m.swizzled,
		Down: uint16(distance(8, 0) / unit), Across: uint16(distance(0, 8) / unit),
	}
	for n := range m.columns { // a diagonal meets every row and every column
		if i := n % m.rows; 2*distance(i, n) != f.Distance(i, n) {
			return nil, f
		}
	}
	// A swizzled factor must begin in the first of the eight lines that are shuffled together.
	first := k.index(origin)
	if !origin.isMultipleOf(unit) || origin.varies() || m.swizzled && !first.Div(swizzleColumns).sum.isMultipleOf(8) {
		return nil, f
	}
	k.inLocalAddress = true
	defer func() { k.inLocalAddress = false }()
	return k.materialise(first.Div(unit).sum.shifted(int64(memory.Offset/ir.AddressUnit)), ir.Int), f
}
