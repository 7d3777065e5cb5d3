package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// answerXML is the S3-compatible API.
func answerXML(r *request) *reply {
	bucketName, name, _ := strings.Cut(unescape(r.path[1:]), "/")
	b, o := bucketNamed(bucketName), bucketNamed(bucketName).objects[name]
	switch {
	case name == "" && r.method == "GET":
		return listXML(r, b)
	case name == "":
		return &reply{status: 200}
	case r.query.Has("uploads"):
		id := startUpload(&upload{parts: map[int64]content{}})
		return xmlReply(200, "InitiateMultipartUploadResult", tag("Bucket", b.name)+tag("Key", name)+tag("UploadId", id))
	case r.query.Has("uploadId"):
		return continueMultipart(r, b, name)
	case r.method == "PUT":
		counters.bytes.Add(r.body.size)
		return stored(b.addUpload(name, r.body, r.header("content-md5")))
	case o == nil:
		return xmlError(404, "NoSuchKey")
	}
	return readObject(r, o)
}

func continueMultipart(r *request, b *bucket, name string) *reply {
	u := uploads[r.query.Get("uploadId")]
	switch {
	case u == nil:
		return xmlError(404, "NoSuchUpload")
	case r.method == "DELETE":
		return &reply{status: 204}
	case r.method == "PUT":
		counters.bytes.Add(r.body.size)
		u.parts[number(r.query.Get("partNumber"))] = r.body
		return stored(&object{content: r.body})
	}
	var whole content
	for _, part := range slices.Sorted(maps.Keys(u.parts)) {
		whole = whole.followedBy(u.parts[part])
	}
	return xmlReply(200, "CompleteMultipartUploadResult", tag("Key", name)+tag("ETag", b.addUpload(name, whole, "").etag()))
}

func stored(o *object) *reply {
	return &reply{status: 200, headers: []string{"etag", o.etag(), "x-goog-hash", o.hashes()}}
}

func listXML(r *request, b *bucket) *reply {
	q := r.query
	from := q.Get("continuation-token")
	if after := max(q.Get("marker"), q.Get("start-after")); after != "" {
		from = max(from, after+"\x00")
	}
	p := b.list(q.Get("prefix"), q.Get("delimiter"), from, "", number(q.Get("max-keys")))
	var out strings.Builder
	out.Grow(256 * len(p.objects))
	out.WriteString(tag("Name", b.name) + tag("IsTruncated", strconv.FormatBool(p.next != "")))
	if p.next != "" {
		out.WriteString(tag("NextContinuationToken", p.next))
	}
	for _, o := range p.objects {
		out.WriteString("<Contents><Key>" + o.name + "</Key><LastModified>" + o.written.iso + "</LastModified><ETag>" +
			o.etag() + "</ETag><Size>" + strconv.FormatInt(o.size, 10) + "</Size></Contents>")
	}
	for _, folder := range p.folders {
		out.WriteString(tag("CommonPrefixes", tag("Prefix", folder)))
	}
	answer := xmlReply(200, "ListBucketResult", out.String())
	answer.listed = len(p.objects) + len(p.folders)
	return answer
}

func tag(name, value string) string { return "<" + name + ">" + value + "</" + name + ">" }

func xmlReply(status int, root, inner string) *reply {
	document := `<?xml version="1.0" encoding="UTF-8"?><` + root + ` xmlns="http://s3.amazonaws.com/doc/2006-03-01/">` + inner + "</" + root + ">"
	return &reply{status: status, headers: []string{"content-type", "application/xml"}, body: text(document)}
}

func xmlError(status int, code string) *reply {
	return xmlReply(status, "Error", tag("Code", code)+tag("Message", code))
}
