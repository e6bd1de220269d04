import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.StringSerializer;

/** The operations behind traffic.rs. */
final class Traffic extends Thread {
    private final Producer<String, String> producer;
    private final String topic;
    private final long interval;
    private final Map<Integer, List<Long>> acknowledged = new HashMap<>();
    private volatile boolean stopping;
    private volatile RuntimeException failure;

    static void register(Tool tool) {
        Map<String, Traffic> running = new ConcurrentHashMap<>();
        tool.action("start_traffic", args -> {
            Traffic traffic = new Traffic(tool, args.get("topic").asText(), args.get("per_second").asInt());
            running.put(args.get("traffic").asText(), traffic);
            traffic.start();
        });
        tool.query("acknowledged", args -> running.get(args.get("traffic").asText()).acknowledged());
        tool.query("stop_traffic", args -> {
            Traffic traffic = running.remove(args.get("traffic").asText());
            traffic.stopping = true;
            traffic.join();
            return traffic.acknowledged();
        });
    }

    private Traffic(Tool tool, String topic, int perSecond) {
        Map<String, Object> config = tool.clientConfig();
        config.putAll(Map.of("linger.ms", 0, "metadata.max.age.ms", 1000, "request.timeout.ms", 10_000));
        this.interval = 1_000_000_000L / perSecond;
        this.producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        this.topic = topic;
        producer.partitionsFor(topic);
    }

    @Override
    public void run() {
        try (producer) {
            long start = System.nanoTime();
            for (long i = 0; !stopping; i++) {
                LockSupport.parkNanos(start + i * interval - System.nanoTime());
                int partitions = producer.partitionsFor(topic).size();
                String now = Long.toString(ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()));
                producer.send(new ProducerRecord<>(topic, (int) (i % partitions), "key-" + i % (100L * partitions), now), this::answered);
            }
        } catch (RuntimeException error) {
            failure = error;
        }
    }

    private void answered(RecordMetadata metadata, Exception error) {
        if (error != null) return;
        synchronized (acknowledged) {
            acknowledged.computeIfAbsent(metadata.partition(), partition -> new ArrayList<>()).add(metadata.offset());
        }
    }

    private Map<Integer, List<Long>> acknowledged() {
        if (failure != null) throw failure;
        Map<Integer, List<Long>> copy = new HashMap<>();
        synchronized (acknowledged) {
            acknowledged.forEach((partition, offsets) -> copy.put(partition, List.copyOf(offsets)));
        }
        return copy;
    }
}
