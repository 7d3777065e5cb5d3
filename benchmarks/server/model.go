package main

import (
	"encoding/json"
	"hash/crc32"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The model. docs/benchmarks.md states these figures.
const (
	firstByte     = 25 * time.Millisecond
	perListedName = 100 * time.Microsecond
	perByte       = 10 * time.Nanosecond // 100 MB/s for each stream
)

var counters struct{ requests, http2, throttled, connections, bytes atomic.Int64 }

type request struct {
	method, target string
	headers        []string // name, value, name, value
	path           string   // still percent-encoded
	query          url.Values
	started        time.Time
	body           content
	keepsBody      bool
	multipart      *multipart
}

type reply struct {
	status  int
	headers []string
	body    content
	listed  int
}

func (r *request) header(name string) string {
	for i := 0; i < len(r.headers); i += 2 {
		if strings.EqualFold(r.headers[i], name) {
			return r.headers[i+1]
		}
	}
	return ""
}

// begin is called between a request's headers and its body.
func (r *request) begin() {
	path, query, _ := strings.Cut(r.target, "?")
	r.path, r.started = path, time.Now()
	r.query, _ = url.ParseQuery(query)
	kind := r.query.Get("uploadType")
	if kind == "multipart" {
		r.multipart = newMultipart(r.header("content-type"))
	}
	isObjectData := r.method == "PUT" || kind == "media" || kind == "multipart" || r.query.Has("upload_id")
	r.keepsBody = !isObjectData || strings.Contains(path, "/b/"+keepingBucket+"/")
	if r.keepsBody {
		r.body.data = make([]byte, 0, min(number(r.header("content-length")), 64<<20))
	}
}

func (r *request) Write(piece []byte) (int, error) {
	if r.multipart != nil {
		r.multipart.write(piece, r.take)
	} else {
		r.take(piece)
	}
	return len(piece), nil
}

func (r *request) take(piece []byte) {
	r.body.size += int64(len(piece))
	r.body.crc = crc32.Update(r.body.crc, castagnoli, piece)
	if r.keepsBody {
		r.body.data = append(r.body.data, piece...)
	}
}

// answer returns when the reply's first byte is due.
func (r *request) answer() *reply {
	received := time.Now()
	if paced := r.started.Add(time.Duration(r.body.size) * perByte); paced.After(received) {
		received = paced
	}
	answer := r.route()
	if answer.status != 204 {
		answer.headers = append(answer.headers, "content-length", strconv.FormatInt(answer.body.size, 10))
	}
	if r.method == "HEAD" {
		answer.body = content{}
	}
	time.Sleep(time.Until(received.Add(firstByte + time.Duration(answer.listed)*perListedName)))
	return answer
}

func (r *request) route() *reply {
	storeLock.Lock()
	defer storeLock.Unlock()
	if command, found := strings.CutPrefix(r.path, "/control/"); found {
		return control(command, r)
	}
	counters.requests.Add(1)
	isJSON := strings.Contains(r.path, "/storage/v1/b/")
	if (r.method == "GET" || r.method == "HEAD") && !readCap.admits() {
		counters.throttled.Add(1)
		if isJSON {
			return jsonError(429, "rateLimitExceeded")
		}
		return xmlError(429, "SlowDown")
	}
	if isJSON {
		return answerJSON(r)
	}
	return answerXML(r)
}

// stream hands over the body in pieces, no faster than one stream may go.
func (a *reply) stream(send func(piece []byte, last bool) bool) bool {
	due := time.Now()
	for sent := int64(0); sent < a.body.size; {
		piece := a.body.piece(sent, batchBytes)
		sent += int64(len(piece))
		if due = due.Add(time.Duration(len(piece)) * perByte); a.body.size > batchBytes {
			time.Sleep(time.Until(due))
		}
		if !send(piece, sent == a.body.size) {
			return false
		}
		// A reader that paused does not earn a burst beyond what socket buffers would have held.
		if floor := time.Now().Add(-40 * time.Millisecond); due.Before(floor) {
			due = floor
		}
	}
	return true
}

type rateCap struct {
	perSecond, allowance float64
	last                 time.Time
}

var (
	storeLock sync.Mutex
	readCap   rateCap
)

func (c *rateCap) admits() bool {
	if c.perSecond == 0 {
		return true
	}
	now := time.Now()
	c.allowance, c.last = min(c.allowance+now.Sub(c.last).Seconds()*c.perSecond, c.perSecond/4), now
	if c.allowance < 1 {
		return false
	}
	c.allowance--
	return true
}

func control(command string, r *request) *reply {
	switch command {
	case "add":
		// One object a line: name, offset in the pool, size.
		target := bucketNamed(r.query.Get("bucket"))
		for line := range strings.Lines(string(r.body.data)) {
			words := strings.Fields(line)
			target.addFromPool(words[0], number(words[1]), number(words[2]), time.Unix(number(r.query.Get("time")), 0))
		}
		target.sorted()
	case "list":
		var lines strings.Builder
		for _, o := range bucketNamed(r.query.Get("bucket")).objects {
			lines.WriteString(o.name + " " + strconv.FormatInt(o.size, 10) + " " + strconv.FormatUint(uint64(o.crc), 10) + "\n")
		}
		return &reply{status: 200, body: text(lines.String())}
	case "clear":
		delete(buckets, r.query.Get("bucket"))
		clear(uploads)
		runtime.GC()
	case "cap":
		readCap = rateCap{perSecond: float64(number(r.query.Get("reads")))}
	}
	return jsonReply(200, must(json.Marshal(map[string]int64{
		"requests":    counters.requests.Load(),
		"http2":       counters.http2.Load(),
		"throttled":   counters.throttled.Load(),
		"connections": counters.connections.Load(),
		"bytes":       counters.bytes.Load(),
	})))
}

// readObject answers a download through either API.
func readObject(r *request, o *object) *reply {
	if o.discarded() && r.method != "HEAD" {
		return &reply{status: 501, body: text("The model keeps only the size and crc32c of this upload.")}
	}
	answer := &reply{status: 200, body: o.content, headers: append(make([]string, 0, 20),
		"content-type", "application/octet-stream",
		"etag", o.etag(),
		"last-modified", o.written.http,
		"x-goog-generation", strconv.FormatInt(o.generation, 10),
		"x-goog-hash", o.hashes(),
		"x-goog-stored-content-length", strconv.FormatInt(o.size, 10),
	)}
	if span, found := strings.CutPrefix(r.header("range"), "bytes="); found {
		first, last, _ := strings.Cut(span, "-")
		start, stop := number(first), o.size
		if first == "" {
			start = max(0, o.size-number(last))
		} else if last != "" {
			stop = min(stop, number(last)+1)
		}
		if start >= stop {
			return &reply{status: 416}
		}
		answer.status, answer.body.offset, answer.body.size = 206, o.offset+start, stop-start
		answer.headers = append(answer.headers, "content-range",
			"bytes "+strconv.FormatInt(start, 10)+"-"+strconv.FormatInt(stop-1, 10)+"/"+strconv.FormatInt(o.size, 10))
	}
	if r.method == "GET" {
		counters.bytes.Add(answer.body.size)
	}
	return answer
}

func number(digits string) int64 {
	if digits == "" {
		return 0
	}
	value, _ := strconv.ParseInt(digits, 10, 64)
	return value
}

func unescape(escaped string) string {
	plain, _ := url.PathUnescape(escaped)
	return plain
}
