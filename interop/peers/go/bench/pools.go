package main

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// pools lets franz-go reuse its records and decompression buffers.
type pools struct{ bytes, wireRecords, records sync.Pool }

func get[T any](pool *sync.Pool, size int) []T {
	if slice, ok := pool.Get().(*[]T); ok && cap(*slice) >= size {
		return (*slice)[:size]
	}
	return make([]T, size)
}

func (p *pools) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return get[byte](&p.bytes, len(compressed)*4)
}

func (p *pools) PutDecompressBytes(slice []byte) { p.bytes.Put(&slice) }

func (p *pools) GetKRecords(size int) []kmsg.Record { return get[kmsg.Record](&p.wireRecords, size) }

func (p *pools) PutKRecords(slice []kmsg.Record) { p.wireRecords.Put(&slice) }

func (p *pools) GetRecords(size int) []kgo.Record { return get[kgo.Record](&p.records, size) }

func (p *pools) PutRecords(slice []kgo.Record) { p.records.Put(&slice) }
