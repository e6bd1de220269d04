/** Formats a node's storage if it is new and runs the node, in one JVM. Takes a properties file and a cluster id. */
public final class KraftNode {
    public static void main(String[] args) {
        String[] format = {"format", "--ignore-formatted", "--config", args[0], "--cluster-id", args[1]};
        int status = kafka.tools.StorageTool.execute(format, System.err);
        if (status != 0) System.exit(status);
        kafka.Kafka.main(new String[] {args[0]});
    }
}
