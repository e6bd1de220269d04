import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Java's side of the producer benchmark; see peers/rust/produce_job.rs. */
public final class ProducerBench {
    private static final int KEY_SIZE = 12;
    private static final OperatingSystemMXBean SYSTEM = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    public static void main(String[] args) throws Exception {
        byte[] corpus = Files.readAllBytes(Path.of(args[2]));
        int size = KEY_SIZE + Integer.parseInt(args[3]), distinct = corpus.length / size;
        byte[][] keys = new byte[distinct][], values = new byte[distinct][];
        Arrays.setAll(keys, index -> Arrays.copyOfRange(corpus, index * size, index * size + KEY_SIZE));
        Arrays.setAll(values, index -> Arrays.copyOfRange(corpus, index * size + KEY_SIZE, (index + 1) * size));
        boolean single = args[8].equals("single");
        // It allocates a whole batch for each partition, so it gets smaller ones than the others.
        Map<String, Object> config = Map.of("bootstrap.servers", args[0], "compression.type", args[6], "linger.ms", args[7], "batch.size", 131072);
        var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());

        String result = "";
        for (int count : new int[] {Integer.parseInt(args[4]), Integer.parseInt(args[5])}) {
            var confirmed = new AtomicLong();
            Callback confirm = (written, error) -> confirmed.addAndGet(error == null ? 1 : 0);
            long[] latencies = new long[single ? count : 1];
            long cpu = SYSTEM.getProcessCpuTime(), started = System.nanoTime();
            for (int index = 0; index < count; index++) {
                long start = single ? System.nanoTime() : 0;
                var delivery = producer.send(new ProducerRecord<>(args[1], keys[index % distinct], values[index % distinct]), confirm);
                if (single) {
                    delivery.get();
                    latencies[index] = System.nanoTime() - start;
                }
            }
            producer.flush();
            long used = SYSTEM.getProcessCpuTime() - cpu, wall = System.nanoTime() - started;
            Arrays.sort(latencies);
            result = confirmed + " " + used + " " + wall + " " + latencies[latencies.length / 2];
        }
        System.out.println(result);
        Thread.currentThread().join();
    }
}
