package data

import (
	"bufio"
	"fmt"
	"image"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/unicode/norm"

	"github.com/kiln/kiln/picture"
)

// ImageOptions say how to read a folder of pictures.
type ImageOptions struct {
	// Width and Height are the size of an example. Each picture is scaled to cover it, and cropped about
	// its centre. By default nothing is scaled, and all pictures must have the same size.
	Width, Height int
	// Classes fixes the classes and their order, so that two folders agree on them. By default they are
	// the names of the subfolders, sorted.
	Classes []string
}

// Images is a dataset of pictures, each with its U8 colours [3, height, width] and its class as an I32.
type Images struct {
	Dataset[Example]
	Classes []string
}

// pictureExtensions include some that cannot be decoded, so that those are refused and not passed over.
var pictureExtensions = strings.Fields(".jpg .jpeg .jpe .jfif .png .gif .webp .bmp .tif .tiff .heic .heif .avif .jxl .ppm .pgm")

// ImageFolder reads a folder that has a subfolder of pictures for each class. It checks the header of every
// picture at once, and decodes one whenever it is read. Hidden entries and other kinds of file are left out.
func ImageFolder(root string, options ImageOptions) (Images, error) {
	size := image.Pt(options.Width, options.Height)
	if size != (image.Point{}) && picture.CheckSize(size) != nil {
		return Images{}, fmt.Errorf("pictures cannot be scaled to a width of %d and a height of %d", size.X, size.Y)
	}
	files, labels, classes, err := findPictures(root, options.Classes)
	if err != nil {
		return Images{}, err
	}
	if _, err := readEach(files, checkPicture); err != nil {
		return Images{}, err
	}
	scaled := size != image.Point{}
	if !scaled {
		first, err := decodePicture(files[0])
		if err != nil {
			return Images{}, err
		}
		size = first.Rect.Size()
	}
	at := func(i int) (Example, error) {
		m, err := decodePicture(files[i])
		if err != nil {
			return nil, err
		}
		if own := m.Rect.Size(); own != size {
			if !scaled {
				return nil, fmt.Errorf("%s is %dx%d, but %s is %dx%d; set Width and Height to scale them", files[i].path, own.X, own.Y, files[0].path, size.X, size.Y)
			}
			m = cover(m, size)
		}
		return Example{planes(m), Scalar(labels[i])}, nil
	}
	describe := sync.OnceValues(func() (facts, error) {
		sums, err := readEach(files, func(r io.Reader) (sum checksum, err error) {
			_, err = io.Copy(&sum, r)
			return sum, err
		})
		if err != nil {
			return nil, err
		}
		return describeFiles(files, sums), nil
	})
	dataset := Dataset[Example]{len(files), at, describe}.
		noting("size of the pictures", fmt.Sprintf("%dx%d", size.X, size.Y)).
		noting("classes", fmt.Sprintf("%d, CRC %08x", len(classes), checksumOf([]byte(strings.Join(classes, "/"))).crc))
	return Images{dataset, classes}, nil
}

func findPictures(root string, wanted []string) (files []file, labels []int32, classes []string, err error) {
	entries, err := os.ReadDir(root)
	if err != nil {
		return nil, nil, nil, err
	}
	files, err = findFiles(root, func(path string, isDir bool) bool {
		return !isDir && !slices.Contains(pictureExtensions, strings.ToLower(filepath.Ext(path)))
	})
	if err != nil {
		return nil, nil, nil, err
	}
	if len(files) == 0 {
		return nil, nil, nil, fmt.Errorf("there are no pictures in %s", root)
	}
	// macOS may store accents apart from their letters, which must change no class and no order.
	names := make([]string, len(files))
	for i := range files {
		files[i].name = norm.NFC.String(files[i].name)
	}
	slices.SortStableFunc(files, func(a, b file) int { return strings.Compare(a.name, b.name) })
	for i, f := range files {
		var nested bool
		if names[i], _, nested = strings.Cut(f.name, "/"); !nested {
			return nil, nil, nil, fmt.Errorf("%s has no class; move it into a subfolder that is named after one", f.path)
		}
	}
	if classes = wanted; wanted == nil {
		classes = slices.Compact(slices.Sorted(slices.Values(names)))
		for _, entry := range entries {
			if entry.IsDir() && !isHidden(entry.Name()) && !slices.Contains(classes, norm.NFC.String(entry.Name())) {
				return nil, nil, nil, fmt.Errorf("there are no pictures in %s; remove it, or list the Classes", filepath.Join(root, entry.Name()))
			}
		}
	}
	numbering, err := newLabelReader(classes)
	for i := 0; i < len(files) && err == nil; i++ {
		if err = numbering.add(names[i], 0); err != nil {
			err = fmt.Errorf("%s: %w", files[i].path, err)
		}
	}
	return files, numbering.numbers, classes, err
}

// readEach reads several files at a time.
func readEach[T any](files []file, use func(io.Reader) (T, error)) ([]T, error) {
	results := make([]T, 0, len(files))
	for result, err := range inOrder(defaultAhead(), func(yield func(job[T]) bool) {
		for _, f := range files {
			if !yield(func() (T, error) { return readAs(f, use) }) {
				return
			}
		}
	}) {
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

func readAs[T any](f file, decode func(io.Reader) (T, error)) (result T, err error) {
	err = f.read(func(r io.Reader) (err error) {
		result, err = decode(r)
		return err
	})
	return result, err
}

func decodePicture(f file) (*image.RGBA, error) { return readAs(f, picture.Decode) }

func checkPicture(r io.Reader) (struct{}, error) {
	config, _, err := image.DecodeConfig(bufio.NewReader(r))
	if err != nil {
		return struct{}{}, fmt.Errorf("this is not a JPEG, PNG, GIF, WebP, BMP or TIFF picture that can be read: %w", err)
	}
	return struct{}{}, picture.CheckSize(image.Pt(config.Width, config.Height))
}

// cover scales a picture until it just covers a size, and returns its middle.
func cover(m *image.RGBA, size image.Point) *image.RGBA {
	own := m.Rect.Size()
	scaled := image.Pt(max(size.X, own.X*size.Y/own.Y), max(size.Y, own.Y*size.X/own.X))
	return picture.ResizeAndCrop(m, scaled, image.Rectangle{Max: size}.Add(scaled.Sub(size).Div(2)), picture.Bilinear)
}

func planes(m *image.RGBA) Array {
	width, height := m.Rect.Dx(), m.Rect.Dy()
	area := width * height
	colours := make([]uint8, 3*area)
	for y := range height {
		row := m.Pix[y*m.Stride:]
		for x := range width {
			at := y*width + x
			colours[at], colours[area+at], colours[2*area+at] = row[4*x], row[4*x+1], row[4*x+2]
		}
	}
	return ArrayOf(colours, 3, height, width)
}
