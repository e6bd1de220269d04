// Times franz-go's cooperative-sticky balancer. src/peer.rs describes the arguments and the output.
package main

import (
	"bufio"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func main() {
	balancer := kgo.CooperativeStickyBalancer()
	counts := map[string]int32{}
	var members []kmsg.JoinGroupResponseMember
	text, err := os.ReadFile(os.Args[1])
	check(err)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if words[0] == "topic" {
			counts[words[1]] = number(words[2])
			continue
		}
		var topics []string
		owned := map[string][]int32{}
		for _, word := range words[3:] {
			parts := strings.Split(word, ",")
			topics = append(topics, parts[0])
			for _, part := range parts[1:] {
				owned[parts[0]] = append(owned[parts[0]], number(part))
			}
		}
		metadata := balancer.JoinGroupMetadata(topics, owned, number(words[2]))
		members = append(members, kmsg.JoinGroupResponseMember{MemberID: words[1], ProtocolMetadata: metadata})
	}

	var plan kgo.IntoSyncAssignment
	least := int64(math.MaxInt64)
	for range number(os.Args[2]) {
		group, _, err := balancer.MemberBalancer(members)
		check(err)
		plan = nil
		runtime.GC()
		start := cpuTime()
		plan, err = group.(kgo.GroupMemberBalancerOrError).BalanceOrError(counts)
		least = min(least, cpuTime()-start)
		check(err)
	}

	out := bufio.NewWriter(os.Stdout)
	fmt.Fprintln(out, least)
	for id, topics := range plan.(*kgo.BalancePlan).AsMemberIDMap() {
		for topic, partitions := range topics {
			for _, partition := range partitions {
				fmt.Fprintln(out, id, topic, partition)
			}
		}
	}
	check(out.Flush())
}

func cpuTime() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func number(text string) int32 {
	value, err := strconv.ParseInt(text, 10, 32)
	check(err)
	return int32(value)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
