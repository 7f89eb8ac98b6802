package tensorio

// mapped lends use a copy of a part of the file, since WebAssembly maps nothing.
func (f *File) mapped(start, end int64, use func(data []byte)) error {
	data := make([]byte, end-start)
	if _, err := f.file.ReadAt(data, start); err != nil {
		return err
	}
	use(data)
	return nil
}
