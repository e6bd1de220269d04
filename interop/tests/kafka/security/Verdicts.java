import java.io.FileReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.errors.AuthenticationException;

/** Prints a line for each properties file: "connected", or why Java's client is refused. */
public final class Verdicts {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties settings = new Properties();
            settings.load(new FileReader(file, StandardCharsets.UTF_8));
            String allowed = "org.apache.kafka.sasl.oauthbearer.allowed.";
            System.setProperty(allowed + "urls", settings.getProperty("sasl.oauthbearer.token.endpoint.url", ""));
            System.setProperty(allowed + "files", String.join(",",
                    settings.getProperty("sasl.oauthbearer.assertion.private.key.file", ""),
                    settings.getProperty("sasl.oauthbearer.assertion.template.file", "")));
            Admin admin = Admin.create(settings);
            try {
                admin.describeCluster().nodes().get();
                System.out.println("connected");
            } catch (ExecutionException failure) {
                if (!(failure.getCause() instanceof AuthenticationException)) {
                    throw failure;
                }
                System.out.println(failure.getCause().toString().replace('\n', ' '));
            }
            admin.close(Duration.ZERO);
        }
        System.exit(0);
    }
}
