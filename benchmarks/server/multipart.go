package main

import (
	"bytes"
	"strings"
)

// Longer than any closing boundary.
const heldBack = 128

// multipart splits a multipart/related upload into its description and its data as it arrives.
type multipart struct {
	boundary    []byte
	description []byte
	pending     []byte // all of it until the data starts; then only the latest bytes, which may be the boundary
}

func newMultipart(contentType string) *multipart {
	_, boundary, _ := strings.Cut(contentType, "boundary=")
	return &multipart{boundary: []byte("\n--" + strings.Trim(boundary, `"'`))}
}

func (m *multipart) write(piece []byte, data func([]byte)) {
	if m.description == nil {
		if len(m.pending) > 0 {
			piece = append(m.pending, piece...)
		}
		rest, started := m.skipDescription(piece)
		if !started {
			m.pending = bytes.Clone(piece)
			return
		}
		piece, m.pending = rest, make([]byte, 0, heldBack)
	}
	if len(piece) >= heldBack {
		data(m.pending)
		data(piece[:len(piece)-heldBack])
		m.pending, piece = m.pending[:0], piece[len(piece)-heldBack:]
	}
	m.pending = append(m.pending, piece...)
}

func (m *multipart) skipDescription(head []byte) (rest []byte, started bool) {
	// gcloud ends its lines with LF alone.
	blank, boundary := []byte("\n\n"), m.boundary
	if bytes.Contains(head[:min(len(head), heldBack)], []byte("\r\n")) {
		blank, boundary = []byte("\r\n\r\n"), append([]byte("\r"), boundary...)
	}
	_, rest, _ = bytes.Cut(head, blank)
	description, rest, _ := bytes.Cut(rest, boundary)
	if _, rest, started = bytes.Cut(rest, blank); started {
		m.description, m.boundary = bytes.Clone(description), boundary
	}
	return rest, started
}

func (m *multipart) finish(data func([]byte)) bool {
	end := bytes.LastIndex(m.pending, m.boundary)
	if end < 0 {
		return false
	}
	data(m.pending[:end])
	return true
}
