import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.resource.*;

/** Adds SCRAM users and ACLs, and writes a delegation token's login line to a file. */
public class Accounts {
    public static void main(String[] args) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            for (var mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
                var info = new ScramCredentialInfo(mechanism, 4096);
                admin.alterUserScramCredentials(List.of(
                        new UserScramCredentialUpsertion("alice", info, "alice-secret"),
                        new UserScramCredentialUpsertion("a=b,c", info, "p\u00e4ss, w=\u2168")))
                    .all().get();
            }
            var denial = new AccessControlEntry("User:alice", "*", AclOperation.ALL, AclPermissionType.DENY);
            for (var type : List.of(ResourceType.TOPIC, ResourceType.GROUP)) {
                var pattern = new ResourcePattern(type, "forbidden", PatternType.PREFIXED);
                admin.createAcls(List.of(new AclBinding(pattern, denial))).all().get();
            }
        }
        // Only a client that has logged in is given a token.
        try (Admin admin = Admin.create(Map.of(
                "bootstrap.servers", args[1],
                "security.protocol", "SASL_PLAINTEXT",
                "sasl.mechanism", "PLAIN",
                "sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule required"
                    + " username=\"alice\" password=\"alice-secret\";"))) {
            var token = admin.createDelegationToken().delegationToken().get();
            Files.writeString(Path.of(args[2]), String.format(
                "ScramLoginModule required username=\"%s\" password=\"%s\" tokenauth=\"true\";",
                token.tokenInfo().tokenId(), token.hmacAsBase64String()));
        }
    }
}
