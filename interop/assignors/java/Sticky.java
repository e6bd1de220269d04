import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.file.*;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.*;
import org.apache.kafka.common.*;

/** Times Kafka's cooperative-sticky assignor. src/peer.rs describes the arguments and the output. */
public class Sticky {
    public static void main(String[] args) throws Exception {
        Node[] nodes = {new Node(0, "localhost", 9092)};
        List<PartitionInfo> partitions = new ArrayList<>();
        Map<String, Subscription> members = new HashMap<>();
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            String[] words = line.split(" ");
            if (words[0].equals("topic")) {
                for (int number = 0; number < Integer.parseInt(words[2]); number++) {
                    partitions.add(new PartitionInfo(words[1], number, nodes[0], nodes, nodes));
                }
                continue;
            }
            List<String> topics = new ArrayList<>();
            List<TopicPartition> owned = new ArrayList<>();
            for (int at = 3; at < words.length; at++) {
                String[] parts = words[at].split(",");
                topics.add(parts[0]);
                for (int part = 1; part < parts.length; part++) {
                    owned.add(new TopicPartition(parts[0], Integer.parseInt(parts[part])));
                }
            }
            members.put(words[1], new Subscription(topics, null, owned, Integer.parseInt(words[2]), Optional.empty()));
        }
        Cluster cluster = new Cluster("cluster", List.of(nodes), partitions, Set.of(), Set.of());

        OperatingSystemMXBean process = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        GroupAssignment plan = null;
        long least = Long.MAX_VALUE;
        for (int run = 0; run < Integer.parseInt(args[1]) && (run < 2 || process.getProcessCpuTime() < 20e9); run++) {
            plan = null;
            System.gc();
            long start = process.getProcessCpuTime();
            plan = new CooperativeStickyAssignor().assign(cluster, new GroupSubscription(members));
            least = Math.min(least, process.getProcessCpuTime() - start);
        }

        StringBuilder out = new StringBuilder().append(least).append('\n');
        plan.groupAssignment().forEach((id, share) -> share.partitions().forEach(partition ->
            out.append(id).append(' ').append(partition.topic()).append(' ').append(partition.partition()).append('\n')));
        System.out.print(out);
    }
}
