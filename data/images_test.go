package data

import (
	"image"
	"image/color"
	"image/png"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func pngOf(width, height int, colour func(x, y int) color.Color) string {
	m := image.NewRGBA(image.Rect(0, 0, width, height))
	for i := range width * height {
		m.Set(i%width, i/width, colour(i%width, i/width))
	}
	var encoded strings.Builder
	must(0, png.Encode(&encoded, m))
	return encoded.String()
}

func gradient(x, y int) color.Color { return color.RGBA{uint8(x), uint8(y), 9, 255} }

func TestImageFolder(t *testing.T) {
	small := pngOf(3, 2, gradient)
	root := folderOf(t, "dog/a.PNG", small, "cafe\u0301/more/b.png", small, "dog/._a.png", "no", "dog/Thumbs.db", "no",
		"dog/notes.txt", "no", "README", "no", ".ipynb_checkpoints/a.png", small, "__MACOSX/dog/a.png", "no")
	images := must(ImageFolder(root, ImageOptions{}))
	equal(t, "classes", images.Classes, []string{"café", "dog"})
	colours := ArrayOf([]uint8{0, 1, 2, 0, 1, 2, 0, 0, 0, 1, 1, 1, 9, 9, 9, 9, 9, 9}, 3, 2, 3)
	equal(t, "examples", collect(images.All()), []Example{{colours, Scalar(int32(0))}, {colours, Scalar(int32(1))}})
	before := must(images.describe())

	write(filepath.Join(root, "dog", "a.PNG"), pngOf(40, 8, func(x, _ int) color.Color {
		if x < 10 || x >= 30 {
			return color.Black
		}
		return color.White
	}))
	fails(t, firstError(must(ImageFolder(root, ImageOptions{})).All()), "dog/a.PNG is 40x8")
	images = must(ImageFolder(root, ImageOptions{Width: 3, Height: 2}))
	equal(t, "the middle", Values[uint8](must(images.At(1))[0]), slices.Repeat([]uint8{255}, 18))
	equal(t, "changes", changes(before, must(images.describe())), []string{"file dog/a.PNG"})

	images = must(ImageFolder(root, ImageOptions{Classes: []string{"dog", "cat", "café"}}))
	equal(t, "a listed class", must(images.At(0))[1], Scalar(int32(2)))
}

func TestABadImageFolderIsRefused(t *testing.T) {
	good := pngOf(2, 2, gradient)
	for _, c := range []struct{ name, content, want string }{
		{"dog/b.jpg", "<html>", "dog/b.jpg: this is not a JPEG"},
		{"dog/b.heic", "unknown", "dog/b.heic: this is not a JPEG"},
		{"dog/b.gif", "GIF89a\xff\xff\xff\xff\x00\x00\x00", "dog/b.gif: the picture is 65535x65535"},
		{"b.png", good, "b.png has no class"},
		{"cat/notes.txt", "", "cat; remove it"},
	} {
		_, err := ImageFolder(folderOf(t, "dog/a.png", good, c.name, c.content), ImageOptions{})
		fails(t, err, c.want)
	}
	_, err := ImageFolder(folderOf(t, "dog/a.png", good), ImageOptions{Width: 8})
	fails(t, err, "a height of 0")
	_, err = ImageFolder(folderOf(t, "dog/a.png", good), ImageOptions{Classes: []string{"cat"}})
	fails(t, err, `"dog" is not one of`)
	cut := must(ImageFolder(folderOf(t, "dog/a.png", good[:len(good)-20]), ImageOptions{Width: 2, Height: 2}))
	fails(t, firstError(cut.All()), "dog/a.png: ")
}
