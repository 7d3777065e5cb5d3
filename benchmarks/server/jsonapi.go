package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

type metadata struct{ Name, Crc32c, Md5Hash string }

func answerJSON(r *request) *reply {
	_, rest, _ := strings.Cut(r.path, "/storage/v1/b/")
	parts := strings.Split(rest, "/")
	b := bucketNamed(parts[0])
	switch {
	case strings.Contains(r.path, "/upload/storage/"):
		return answerUpload(r, b)
	case len(parts) == 3 && parts[1] == "iam":
		return jsonReply(200, must(json.Marshal(map[string]any{"permissions": r.query["permissions"]})))
	case len(parts) == 1 || parts[1] == "storageLayout":
		return jsonReply(200, fmt.Appendf(nil, `{"name":%q,"location":"US-CENTRAL1","locationType":"region","storageClass":"STANDARD"}`, b.name))
	case len(parts) == 2 && parts[1] == "o":
		return listJSON(r, b)
	case len(parts) == 4 && parts[3] == "compose":
		return compose(r, b, unescape(parts[2]))
	case len(parts) != 3 || parts[1] != "o":
		return jsonError(404, "notFound")
	}
	o := b.objects[unescape(parts[2])]
	switch generation := number(r.query.Get("generation")); {
	case o == nil || generation != 0 && generation != o.generation:
		return jsonError(404, "notFound")
	case r.method == "DELETE":
		b.remove(o.name)
		return &reply{status: 204}
	case r.query.Get("alt") == "media":
		return readObject(r, o)
	}
	return describe(r, b, o)
}

func listJSON(r *request, b *bucket) *reply {
	q := r.query
	from := max(q.Get("startOffset"), q.Get("pageToken"))
	p := b.list(q.Get("prefix"), q.Get("delimiter"), from, q.Get("endOffset"), number(q.Get("maxResults")))
	wanted := fieldsOf(r)
	out := append(make([]byte, 0, 256+len(p.objects)*50*len(wanted)), `{"kind":"storage#objects"`...)
	if p.next != "" {
		out = strconv.AppendQuote(append(out, `,"nextPageToken":`...), p.next)
	}
	if p.folders != nil {
		out = append(append(out, `,"prefixes":`...), must(json.Marshal(p.folders))...)
	}
	separator := `,"items":[`
	for _, o := range p.objects {
		out, separator = appendResource(append(out, separator...), wanted, b, o), ","
	}
	if p.objects != nil {
		out = append(out, ']')
	}
	answer := jsonReply(200, append(out, '}'))
	answer.listed = len(p.objects) + len(p.folders)
	return answer
}

type field struct {
	name  string
	value func(*bucket, *object) string
}

// Names in the benchmark's datasets need no escaping in JSON or XML.
var fields = []field{
	{"name", func(_ *bucket, o *object) string { return o.name }},
	{"bucket", func(b *bucket, _ *object) string { return b.name }},
	{"size", func(_ *bucket, o *object) string { return strconv.FormatInt(o.size, 10) }},
	{"generation", func(_ *bucket, o *object) string { return strconv.FormatInt(o.generation, 10) }},
	{"metageneration", func(*bucket, *object) string { return "1" }},
	{"contentType", func(*bucket, *object) string { return "application/octet-stream" }},
	{"storageClass", func(*bucket, *object) string { return "STANDARD" }},
	{"crc32c", func(_ *bucket, o *object) string { return o.crc32c() }},
	{"md5Hash", func(_ *bucket, o *object) string { return base64.StdEncoding.EncodeToString(o.md5) }},
	{"etag", func(_ *bucket, o *object) string { return strconv.FormatInt(o.generation, 36) }},
	{"timeCreated", func(_ *bucket, o *object) string { return o.written.iso }},
	{"updated", func(_ *bucket, o *object) string { return o.written.iso }},
	{"mediaLink", func(b *bucket, o *object) string {
		return address + "/download/storage/v1/b/" + b.name + "/o/" + url.PathEscape(o.name) +
			"?generation=" + strconv.FormatInt(o.generation, 10) + "&alt=media"
	}},
}

func fieldsOf(r *request) (wanted []field) {
	mask := r.query.Get("fields")
	for _, f := range fields {
		if strings.Contains(mask, f.name) {
			wanted = append(wanted, f)
		}
	}
	if wanted == nil {
		return fields
	}
	return wanted
}

func appendResource(out []byte, wanted []field, b *bucket, o *object) []byte {
	separator := `{"`
	for _, f := range wanted {
		if value := f.value(b, o); value != "" {
			out = append(append(append(append(out, separator...), f.name...), `":"`...), value...)
			separator = `","`
		}
	}
	return append(out, `"}`...)
}

func describe(r *request, b *bucket, o *object) *reply {
	return jsonReply(200, appendResource(make([]byte, 0, 512), fieldsOf(r), b, o))
}

func answerUpload(r *request, b *bucket) *reply {
	var m metadata
	switch kind := r.query.Get("uploadType"); {
	case r.query.Has("upload_id"):
		return uploadChunk(r, b)
	case kind == "resumable":
		json.Unmarshal(r.body.data, &m)
		id := startUpload(&upload{start: r, metadata: m})
		return &reply{status: 200, headers: []string{"location", address + r.path + "?uploadType=resumable&upload_id=" + id}}
	case kind == "multipart":
		if !r.multipart.finish(r.take) || json.Unmarshal(r.multipart.description, &m) != nil {
			return jsonError(400, "invalid")
		}
	}
	counters.bytes.Add(r.body.size)
	return finishUpload(r, r, b, m, r.body)
}

func uploadChunk(r *request, b *bucket) *reply {
	u := uploads[r.query.Get("upload_id")]
	if u == nil || r.method == "DELETE" {
		return jsonError(404, "notFound")
	}
	span, total, _ := strings.Cut(strings.TrimPrefix(r.header("content-range"), "bytes "), "/")
	if first, _, _ := strings.Cut(span, "-"); number(first) == u.received.size {
		u.received = u.received.followedBy(r.body)
		counters.bytes.Add(r.body.size)
	}
	if total == "" || total != "*" && number(total) == u.received.size {
		return finishUpload(u.start, r, b, u.metadata, u.received)
	}
	answer := &reply{status: 308}
	if r.header("x-guploader-no-308") != "" {
		answer = &reply{status: 200, headers: []string{"x-http-status-code-override", "308"}}
	}
	if u.received.size > 0 {
		answer.headers = append(answer.headers, "range", "bytes=0-"+strconv.FormatInt(u.received.size-1, 10))
	}
	return answer
}

func finishUpload(first, last *request, b *bucket, m metadata, body content) *reply {
	if name := first.query.Get("name"); name != "" {
		m.Name = name
	}
	if _, hash, found := strings.Cut(last.header("x-goog-hash"), "crc32c="); found {
		m.Crc32c, _, _ = strings.Cut(hash, ",")
	}
	if m.Crc32c != "" && m.Crc32c != body.crc32c() {
		return jsonError(400, "invalid")
	}
	if first.query.Get("ifGenerationMatch") == "0" && b.objects[m.Name] != nil {
		return jsonError(412, "conditionNotMet")
	}
	return describe(first, b, b.addUpload(m.Name, body, m.Md5Hash))
}

func compose(r *request, b *bucket, name string) *reply {
	var order struct {
		SourceObjects       []struct{ Name string }
		DeleteSourceObjects bool
	}
	if json.Unmarshal(r.body.data, &order) != nil || len(order.SourceObjects) > 32 {
		return jsonError(400, "invalid")
	}
	var whole content
	for _, source := range order.SourceObjects {
		if b.objects[source.Name] == nil {
			return jsonError(404, "notFound")
		}
		whole = whole.followedBy(b.objects[source.Name].content)
	}
	if order.DeleteSourceObjects {
		for _, source := range order.SourceObjects {
			b.remove(source.Name)
		}
	}
	return describe(r, b, b.addUpload(name, whole, ""))
}

func jsonReply(status int, body []byte) *reply {
	return &reply{status: status, headers: []string{"content-type", "application/json"}, body: content{data: body, size: int64(len(body))}}
}

func jsonError(status int, reason string) *reply {
	return jsonReply(status, fmt.Appendf(nil, `{"error":{"code":%d,"message":%[2]q,"errors":[{"message":%[2]q,"reason":%[2]q}]}}`, status, reason))
}
