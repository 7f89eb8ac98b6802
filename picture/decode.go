// Package picture reads photographs and resizes them as Pillow does, so that a model sees the pixels that
// it was trained on. It knows nothing of tensors.
package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // each of these registers its format
	_ "image/jpeg"
	_ "image/png"
	"io"
	"os"

	"github.com/bep/imagemeta"
	_ "golang.org/x/image/bmp"
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"
)

// CheckSize returns an error if a picture of that size is empty, or too large to decode or resize. A small
// file can claim any size, and a thin picture grows as it is resized, since its rows are widened first.
func CheckSize(size image.Point) error {
	const maxSide, maxPixels = 1 << 16, 1 << 27
	if min(size.X, size.Y) < 1 || max(size.X, size.Y) > maxSide || size.X > maxPixels/size.Y {
		return fmt.Errorf("the picture is %dx%d, but must have from 1 to %d pixels, and at most %d along a side", size.X, size.Y, maxPixels, maxSide)
	}
	return nil
}

// Open decodes a file. Its error names the file.
func Open(path string) (*image.RGBA, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m, err := Decode(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Decode reads a JPEG, PNG, GIF, WebP, BMP or TIFF picture, converts it with [RGB], and turns it upright
// as its EXIF orientation says. Of an animation it takes the first frame.
func Decode(r io.Reader) (*image.RGBA, error) {
	var data bytes.Buffer
	header, format, err := image.DecodeConfig(io.TeeReader(r, &data))
	switch {
	case errors.Is(err, image.ErrFormat):
		return nil, fmt.Errorf("not a JPEG, PNG, GIF, WebP, BMP or TIFF picture: %w", err)
	case err != nil:
		return nil, fmt.Errorf("cannot decode the %s picture: %w", format, err)
	}
	if err := CheckSize(image.Pt(header.Width, header.Height)); err != nil {
		return nil, err
	}
	if _, err := data.ReadFrom(r); err != nil {
		return nil, err
	}
	m, _, err := image.Decode(bytes.NewReader(data.Bytes()))
	if err != nil {
		return nil, fmt.Errorf("cannot decode the %s picture: %w", format, err)
	}
	return upright(RGB(m), orientation(data.Bytes(), format)), nil
}

var formatsWithEXIF = map[string]imagemeta.ImageFormat{
	"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "tiff": imagemeta.TIFF, "webp": imagemeta.WebP,
}

// orientation returns the value of the EXIF tag, or 0 if there is none.
func orientation(data []byte, format string) (value uint16) {
	// Editors often damage metadata, which is no reason to refuse the pixels.
	_, _ = imagemeta.Decode(imagemeta.Options{
		R: bytes.NewReader(data), ImageFormat: formatsWithEXIF[format], Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			value, _ = tag.Value.(uint16)
			return imagemeta.ErrStopWalking
		},
	})
	return value
}

// turns says how to undo each orientation but the usual one: by flipping, and then transposing.
var turns = map[uint16]struct{ flipX, flipY, transpose bool }{
	2: {true, false, false}, 3: {true, true, false}, 4: {false, true, false},
	5: {false, false, true}, 6: {false, true, true}, 7: {true, true, true}, 8: {true, false, true},
}

func upright(m *image.RGBA, orientation uint16) *image.RGBA {
	turn, needed := turns[orientation]
	if !needed {
		return m
	}
	size, start, step := m.Rect.Size(), 0, image.Pt(pixelBytes, m.Stride)
	if turn.flipX {
		start, step.X = start+(size.X-1)*step.X, -step.X
	}
	if turn.flipY {
		start, step.Y = start+(size.Y-1)*step.Y, -step.Y
	}
	if turn.transpose {
		size, step = image.Pt(size.Y, size.X), image.Pt(step.Y, step.X)
	}
	return paint(size, func(x, y int) (r, g, b uint8) {
		p := m.Pix[start+x*step.X+y*step.Y:]
		return p[0], p[1], p[2]
	})
}
