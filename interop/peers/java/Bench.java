import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Java's side of the benchmark; see job.rs. */
public final class Bench {
    private static final Duration POLL = Duration.ofSeconds(1);
    private static final long SLOW_RATE = 700;
    private static final OperatingSystemMXBean SYSTEM = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    private long count, checksum, first;

    public static void main(String[] args) throws Exception {
        String mode = args[0], topic = args[2];
        long records = Long.parseLong(args[3]);
        Map<String, Object> config = new HashMap<>();
        for (String pair : List.of(args).subList(4, args.length)) config.put(pair.split("=", 2)[0], pair.split("=", 2)[1]);

        if (mode.equals("drain") || mode.equals("tail")) warmUp(config, topic, records);
        long cpu = SYSTEM.getProcessCpuTime(), started = System.nanoTime();
        var consumer = open(config, topic);
        if (mode.equals("tail")) tail(consumer);
        Bench bench = new Bench();
        if (mode.equals("slow")) bench.readSlowly(consumer, records);
        else bench.read(consumer, mode.equals("stall") ? 1 : records);
        if (mode.equals("stall")) Thread.sleep(2000);
        long usedCpu = SYSTEM.getProcessCpuTime() - cpu, wall = System.nanoTime() - started;
        System.out.println(bench.count + " " + bench.checksum + " " + usedCpu + " " + wall + " " + (bench.first - started));
        Thread.currentThread().join();
    }

    private static Consumer<ByteBuffer, ByteBuffer> open(Map<String, Object> config, String topic) {
        var consumer = new KafkaConsumer<>(config, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    private static void warmUp(Map<String, Object> config, String topic, long records) throws IOException {
        Map<String, Object> other = new HashMap<>(config);
        other.putAll(Map.of("group.id", "warm-up-" + ProcessHandle.current().pid(), "auto.offset.reset", "earliest", "enable.auto.commit", false));
        try (var consumer = open(other, topic)) {
            Bench bench = new Bench();
            if (records == 0) bench.add(consumer.poll(POLL));
            bench.read(consumer, records);
        }
        // Gives the warm-up's heap back, and resets the peak of resident memory.
        System.gc();
        Files.writeString(Path.of("/proc/self/clear_refs"), "5");
    }

    private void read(Consumer<ByteBuffer, ByteBuffer> consumer, long wanted) {
        while (count < wanted) add(consumer.poll(POLL));
    }

    private void readSlowly(Consumer<ByteBuffer, ByteBuffer> consumer, long wanted) throws InterruptedException {
        while (count < wanted) {
            add(consumer.poll(POLL));
            TimeUnit.NANOSECONDS.sleep(first + TimeUnit.SECONDS.toNanos(count) / SLOW_RATE - System.nanoTime());
        }
    }

    private void add(ConsumerRecords<ByteBuffer, ByteBuffer> records) {
        if (count == 0) first = System.nanoTime();
        for (var record : records) {
            ByteBuffer value = record.value();
            long content = record.key().remaining() + value.remaining() + value.get(value.position() + 10);
            checksum += (record.offset() + 1) * content + record.partition();
            count++;
        }
    }

    private static void tail(Consumer<ByteBuffer, ByteBuffer> consumer) {
        while (true) {
            for (var record : consumer.poll(POLL)) {
                long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
                long sent = Long.parseLong(StandardCharsets.US_ASCII.decode(record.value()).toString());
                System.out.println(record.partition() + " " + record.offset() + " " + (now - sent));
            }
        }
    }
}
