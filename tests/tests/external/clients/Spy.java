// spymemcached, which pipelines all that it is given: Spy.java ADDRESS ADDRESS [binary]

import java.util.*;
import java.util.concurrent.Future;
import net.spy.memcached.*;

public class Spy {
    static void expect(Object expected, Object found) {
        if (!Objects.equals(expected, found)) {
            new AssertionError("expected " + expected + ", found " + found).printStackTrace();
            // The client's threads would keep the process alive.
            System.exit(1);
        }
    }

    public static void main(String[] args) throws Exception {
        ConnectionFactory protocol = args.length > 2 ? new BinaryConnectionFactory() : new DefaultConnectionFactory();
        var one = new MemcachedClient(protocol, AddrUtil.getAddresses(args[0]));
        var other = new MemcachedClient(protocol, AddrUtil.getAddresses(args[1]));

        var carts = new HashMap<String, Object>();
        var writes = new ArrayList<Future<Boolean>>();
        for (int n = 0; n < 500; n++) {
            carts.put("cart:" + (n % 200), List.of("pears", n));
            writes.add(one.set("cart:" + (n % 200), 600, List.of("pears", n)));
        }
        for (var write : writes) expect(true, write.get());
        expect(carts, other.getBulk(carts.keySet()));

        expect(true, one.add("lock", 600, "mine").get());
        expect(false, other.add("lock", 600, "yours").get());
        long token = one.gets("lock").getCas();
        expect(CASResponse.OK, other.cas("lock", token, "ours"));
        expect(CASResponse.EXISTS, one.cas("lock", token, "too late"));
        expect(true, one.append("lock", "!").get() && one.touch("lock", 600).get());
        expect("ours!", other.get("lock"));
        expect(List.of(10L, 15L), List.of(one.incr("visits", 1, 10), other.incr("visits", 5)));
        expect(true, one.delete("lock").get());
        expect(null, other.get("lock"));
        expect(true, one.getStats().values().iterator().next().containsKey("curr_items"));
        expect(true, one.flush().get());
        expect(null, other.get("cart:1"));

        one.shutdown();
        other.shutdown();
        System.out.println("ok");
    }
}
