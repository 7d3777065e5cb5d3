package main

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Uploads to this bucket can be read back. Elsewhere only their size and crc32c are kept.
const keepingBucket = "kept"

var (
	pool           []byte
	castagnoli     = crc32.MakeTable(crc32.Castagnoli)
	buckets        = map[string]*bucket{}
	uploads        = map[string]*upload{}
	lastGeneration = time.Now().UnixMicro()
	lastStamp      = &stamp{}
)

// content is `size` bytes of `data` from `offset`, starting over at its end.
type content struct {
	data         []byte
	offset, size int64
	crc          uint32
}

func text(value string) content { return content{data: []byte(value), size: int64(len(value))} }

func (c content) discarded() bool { return c.size > 0 && len(c.data) == 0 }

func (c content) piece(from, most int64) []byte {
	rest := c.data[(c.offset+from)%int64(len(c.data)):]
	return rest[:min(int64(len(rest)), c.size-from, most)]
}

func (c content) followedBy(next content) content {
	// Appending n bytes multiplies a CRC by x^(8n), modulo its polynomial.
	crc := c.crc
	for n, power := next.size, uint32(1)<<23; n > 0; n, power = n>>1, multiply(power, power) {
		if n&1 == 1 {
			crc = multiply(crc, power)
		}
	}
	joined := content{size: c.size + next.size, crc: crc ^ next.crc}
	if !c.discarded() && !next.discarded() {
		joined.data = append(c.data, next.data...)
	}
	return joined
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}

func (c content) crc32c() string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, c.crc))
}

// stamp is a time, spelled once for all the objects written in that second.
type stamp struct {
	unix      int64
	iso, http string
}

type object struct {
	content
	name       string
	md5        []byte // of an upload, only if its sender gave it
	generation int64
	written    *stamp
}

func (o *object) etag() string {
	if len(o.md5) == 0 {
		return `"-` + strconv.FormatInt(o.generation, 36) + `"`
	}
	return `"` + hex.EncodeToString(o.md5) + `"`
}

func (o *object) hashes() string {
	if len(o.md5) == 0 {
		return "crc32c=" + o.crc32c()
	}
	return "crc32c=" + o.crc32c() + ",md5=" + base64.StdEncoding.EncodeToString(o.md5)
}

// upload is a resumable or an XML multipart upload in progress.
type upload struct {
	start    *request
	metadata metadata
	received content
	parts    map[int64]content
}

func startUpload(u *upload) string {
	lastGeneration++
	id := strconv.FormatInt(lastGeneration, 36)
	uploads[id] = u
	return id
}

type bucket struct {
	name    string
	objects map[string]*object
	order   []*object // nil after a change
}

func bucketNamed(name string) *bucket {
	if buckets[name] == nil {
		buckets[name] = &bucket{name: name, objects: map[string]*object{}}
	}
	return buckets[name]
}

func (b *bucket) add(name string, body content, md5 []byte, at time.Time) *object {
	if at.Unix() != lastStamp.unix {
		lastStamp = &stamp{at.Unix(), at.UTC().Format("2006-01-02T15:04:05") + ".000Z", at.UTC().Format(http.TimeFormat)}
	}
	lastGeneration++
	o := &object{body, name, md5, lastGeneration, lastStamp}
	b.objects[name], b.order = o, nil
	return o
}

func (b *bucket) addUpload(name string, body content, base64MD5 string) *object {
	if b.name != keepingBucket {
		body.data = nil
	}
	md5, _ := base64.StdEncoding.DecodeString(base64MD5)
	return b.add(name, body, md5, time.Now())
}

func (b *bucket) addFromPool(name string, offset, size int64, at time.Time) {
	body, digest := content{data: pool, offset: offset, size: size}, md5.New()
	for done := int64(0); done < size; {
		piece := body.piece(done, size)
		digest.Write(piece)
		body.crc = crc32.Update(body.crc, castagnoli, piece)
		done += int64(len(piece))
	}
	b.add(name, body, digest.Sum(nil), at)
}

func (b *bucket) remove(name string) {
	delete(b.objects, name)
	b.order = nil
}

func (b *bucket) sorted() []*object {
	if b.order == nil {
		b.order = slices.SortedFunc(maps.Values(b.objects), func(x, y *object) int { return strings.Compare(x.name, y.name) })
	}
	return b.order
}

type page struct {
	objects []*object
	folders []string
	next    string // the name to go on from; empty on the last page
}

func (b *bucket) list(prefix, delimiter, from, before string, limit int64) (p page) {
	if limit <= 0 || limit > 1000 {
		limit = 1000
	}
	order := b.sorted()
	seek := func(name string) int {
		i, _ := slices.BinarySearchFunc(order, name, func(o *object, name string) int { return strings.Compare(o.name, name) })
		return i
	}
	for i := seek(max(prefix, from)); i < len(order); limit-- {
		name := order[i].name
		if !strings.HasPrefix(name, prefix) || before != "" && name >= before {
			break
		}
		if limit == 0 {
			p.next = name
			break
		}
		if cut := strings.Index(name[len(prefix):], delimiter); delimiter != "" && cut >= 0 {
			folder := name[:len(prefix)+cut+len(delimiter)]
			p.folders, i = append(p.folders, folder), seek(folder+"\xff")
		} else {
			p.objects, i = append(p.objects, order[i]), i+1
		}
	}
	return p
}
