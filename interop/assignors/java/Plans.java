import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.stream.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.*;
import org.apache.kafka.common.*;

/** Prints seeded random groups, and the plans that Kafka's own eager assignors make for them. */
public class Plans {
    static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    // The last two sort one way as UTF-16 and the other way as UTF-8.
    static final List<String> PREFIXES = List.of("m", "m", "m", "M", "\uff4d", "\ud83d\udc0d");

    public static void main(String[] args) throws Exception {
        Properties jar = new Properties();
        jar.load(Cluster.class.getResourceAsStream("/kafka/kafka-version.properties"));
        OUT.println("# Written by interop/assignors/java/Plans.java with kafka-clients " + jar.get("version") + ".");
        OUT.println("# topic NAME, then each partition's racks, a letter each. member ID INSTANCE RACK TOPIC...");
        OUT.println("# ASSIGNOR, then for each topic the position of each partition's owner. A dash is none.");
        for (int seed = 0; seed < 500; seed++) {
            group(seed, new Random(new SplittableRandom(seed).nextLong()));
        }
    }

    static void group(int seed, Random random) {
        OUT.println("\nseed " + seed);
        int racks = random.nextInt(4) == 0 ? 0 : 2 + random.nextInt(3);
        List<Node> nodes = new ArrayList<>();
        for (int id = 0; id < 6; id++) {
            boolean known = racks > 0 && random.nextInt(12) > 0;
            nodes.add(new Node(id, "localhost", 9092, known ? rack(id % racks) : null));
        }

        List<Integer> counts = new ArrayList<>();
        List<PartitionInfo> partitions = new ArrayList<>();
        int topics = 1 + random.nextInt(4), usualCount = 1 + random.nextInt(14);
        for (int topic = 0; topic < topics; topic++) {
            counts.add(random.nextBoolean() ? usualCount : 1 + random.nextInt(14));
            int replicas = List.of(1, 1, 2, 2, 3, 6).get(random.nextInt(6));
            StringBuilder line = new StringBuilder("topic t" + topic);
            for (int number = 0; number < counts.get(topic); number++) {
                Collections.shuffle(nodes, random);
                Node[] on = nodes.subList(0, replicas).toArray(Node[]::new);
                partitions.add(new PartitionInfo("t" + topic, number, on[0], on, on));
                String letters = Stream.of(on).map(Node::rack).filter(Objects::nonNull).collect(Collectors.joining());
                line.append(' ').append(letters.isEmpty() ? "-" : letters);
            }
            OUT.println(line);
        }
        Collections.shuffle(partitions, random);

        Map<String, Subscription> members = new LinkedHashMap<>();
        boolean alike = random.nextBoolean();
        int staticPercent = List.of(0, 50, 100).get(random.nextInt(3));
        int rackPercent = List.of(0, 60, 100, 100).get(random.nextInt(4));
        for (int left = 1 + random.nextInt(7); left > 0; left--) {
            String id = name(random) + left;
            Optional<String> instance = Optional.of(name(random) + left).filter(x -> random.nextInt(100) < staticPercent);
            // Some members are on a rack without a broker, and some ask for a topic that does not exist.
            Optional<String> rack = Optional.of(rack(random.nextInt(racks + 1))).filter(x -> random.nextInt(100) < rackPercent);
            List<String> wanted = IntStream.rangeClosed(0, topics).filter(x -> alike || random.nextInt(3) > 0)
                .mapToObj(topic -> "t" + topic).collect(Collectors.toList());
            Collections.shuffle(wanted, random);
            Subscription subscription = new Subscription(wanted, null, List.of(), -1, rack);
            subscription.setGroupInstanceId(instance);
            members.put(id, subscription);
            OUT.println(String.join(" ", "member", id, instance.orElse("-"), rack.orElse("-"), String.join(" ", wanted)).strip());
        }

        Cluster cluster = new Cluster("cluster", nodes, partitions, Set.of(), Set.of());
        List<String> ids = List.copyOf(members.keySet());
        for (ConsumerPartitionAssignor assignor : List.of(new RangeAssignor(), new RoundRobinAssignor())) {
            Map<TopicPartition, String> owners = new HashMap<>();
            assignor.assign(cluster, new GroupSubscription(members)).groupAssignment().forEach((id, share) ->
                share.partitions().forEach(partition -> owners.put(partition, "" + ids.indexOf(id))));
            StringBuilder line = new StringBuilder(assignor.name());
            for (int topic = 0; topic < topics; topic++) {
                line.append(' ');
                for (int number = 0; number < counts.get(topic); number++) {
                    line.append(owners.getOrDefault(new TopicPartition("t" + topic, number), "-"));
                }
            }
            OUT.println(line);
        }
    }

    static String rack(int number) {
        return Character.toString('a' + number);
    }

    static String name(Random random) {
        return PREFIXES.get(random.nextInt(PREFIXES.size())) + random.nextInt(20) + "-";
    }
}
